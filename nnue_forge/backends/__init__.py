"""The hot layers and the weight update: reference, cpu and triton."""
