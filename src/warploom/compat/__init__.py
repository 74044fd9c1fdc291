"""Runs programs that were written for the CuTe DSL.

`install()` makes `import cutlass` mean warploom, and `emulate_cuda()` serves the CUDA calls of
such programs on the CPU. Private and legacy spellings are defined here, and nowhere else.
"""

from .aliasing import install
from .emulation import emulate_cuda

__all__ = ["emulate_cuda", "install"]
