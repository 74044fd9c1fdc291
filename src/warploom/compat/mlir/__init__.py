"""What programs take from `cutlass._mlir`. There is no MLIR here.

A value is a number, a pointer or a `TensorSSA`, and a struct is a tuple of them. The type of a
number is its class, so `T.f32()` is `Float32`. MLIR's integers have no sign; ours are signed.
"""
