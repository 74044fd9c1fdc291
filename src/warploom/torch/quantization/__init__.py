"""Weights of 4 and 8 bits: their formats, the tensor that holds one, checkpoints and modules."""
