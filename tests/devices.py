"""The places where a kernel test runs. `conftest.py` offers them as the `device` fixture."""

import numpy as np

from warploom import cute, runtime
from warploom.cute.runtime import from_dlpack


class Device:
    """Runs kernels on NumPy data, wherever it is that they run."""

    is_gpu = False

    def put(self, array):
        """Return a NumPy array's data on this device."""
        return array

    def get(self, array):
        """Return what `put` gave, or a kernel made, as a NumPy array."""
        return np.asarray(array)

    def run(self, function, *args, dynamic=False, options=""):
        """Compile a `jit` function, call it, and return the compiled function.

        Each NumPy array among `args` is passed as a tensor aligned to 16 bytes, with a static
        layout unless `dynamic`, and is updated in place.
        """
        placed = {id(arg): self.put(arg) for arg in args if isinstance(arg, np.ndarray)}
        tensors = {key: from_dlpack(array, assumed_align=16) for key, array in placed.items()}
        if dynamic:
            tensors = {key: x.mark_layout_dynamic(x.leading_dim) for key, x in tensors.items()}
        passed = [tensors.get(id(arg), arg) for arg in args]
        compiled = cute.compile(function, *passed, options=options)
        compiled(*passed)
        for arg in args:
            if self.is_gpu and id(arg) in placed and arg.flags.writeable:
                arg[...] = self.get(placed[id(arg)])
        if not runtime.gpu_count():
            assert all(kernel.cubin for kernel in compiled.kernels)
        return compiled


class Gpu(Device):
    is_gpu = True

    def put(self, array):
        import torch

        if array.size == 0:
            return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cuda")
        strides = [stride // array.itemsize for stride in array.strides]
        span = 1 + sum((extent - 1) * stride for extent, stride in zip(array.shape, strides))
        flat = np.lib.stride_tricks.as_strided(_bits(array), (span,), (array.itemsize,))
        moved = torch.from_numpy(flat.copy()).cuda().view(getattr(torch, array.dtype.name))
        return moved.as_strided(array.shape, strides)

    def get(self, array):
        import ml_dtypes
        import torch

        name = str(array.dtype).removeprefix("torch.")
        bits = array.view(getattr(torch, f"int{8 * array.element_size()}"))
        return bits.cpu().numpy().view(getattr(ml_dtypes, name, name))


def _bits(array):
    return array.view(f"i{array.itemsize}")
