"""The parts of the Hopper GEMM for 16-bit activations by narrower weights.

The weights are widened in registers, so they are the A of the WGMMAs, and the accumulators hold the
transpose of a tile. The loaders and the `WorkTile`s see activations as rows and weights as columns.
"""
