"""Task scheduling, and the instruction-level interface that its kernels are written in."""
