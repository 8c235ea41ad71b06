"""The commands: parsing and printing. They import torch only when they run."""
