"""Where the tutorial's data lives, and so where its kernels run.

The data chooses the device: CUDA tensors run on their GPU, and NumPy arrays on the simulator.
PyTorch is used here only to hold data on the GPU.
"""

import importlib.util
from contextlib import contextmanager

import warploom


def why_no_gpu(needs_hopper=False):
    """Return why the simulator must be used, or None if the GPU will do."""
    if importlib.util.find_spec("torch") is None:
        return "there is no PyTorch to hold data on a GPU"
    import torch

    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    major, _ = torch.cuda.get_device_capability()
    if needs_hopper and major != 9:
        return "this step needs a Hopper GPU"
    return "the GPU is older than Ampere" if major < 8 else None


@contextmanager
def on_device(*arrays, needs_hopper=False):
    """Give NumPy arrays to the GPU if possible, and to the simulator if not.

    When the `with` ends, the arrays hold what the kernels wrote.
    """
    if reason := why_no_gpu(needs_hopper):
        print(f"Running on the simulator, since {reason}.")
        with warploom.simulate():
            yield arrays
        return
    import torch

    print(f"Running on the GPU: {torch.cuda.get_device_name()}.")
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    yield tensors
    for array, tensor in zip(arrays, tensors):
        array[...] = tensor.cpu().numpy()
