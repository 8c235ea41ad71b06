"""The description of a net, and the presets."""
