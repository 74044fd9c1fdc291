"""IR to text: kernels become CUDA C++, and host code becomes Python."""

from .cuda import CudaSource, to_cuda
from .host import HostCode, to_python

__all__ = ["CudaSource", "HostCode", "to_cuda", "to_python"]
