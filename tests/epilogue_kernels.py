"""Runs an epilogue on each kind of kernel, and compares it with the same function in float64."""

import numpy as np
import pytest
from products import integers, poisoned, wide

import warploom
from warploom.operators import dispatcher


def _hopper(splits_k, is_swapped):
    def is_wanted(config):
        if not hasattr(config, "swap_ab") or config.cluster_size > 2 or config.tile_m > 128:
            return False
        return (config.split_k > 1, config.swap_ab) == (splits_k, is_swapped)

    return is_wanted


_KERNELS = {
    "sm80": lambda config: type(config).__name__ == "Sm80Config",
    "sm90": _hopper(False, False),
    "split_k": _hopper(True, False),
    "swapped": _hopper(False, True),
    "sm100": lambda config: type(config).__name__ == "Sm100Config",
}


def on_kernels(*names):
    """Parametrise a test's `run`, by default with every kind of kernel."""
    return pytest.mark.parametrize("run", names or _KERNELS, indirect=True)


@pytest.fixture
def run(request, device):
    """A function that checks an epilogue, on the kernel of `on_kernels` or else on sm_80's."""
    name = getattr(request, "param", "sm80")
    if name == "sm100":
        if device.is_gpu:
            pytest.skip("this is simulated")
        request.getfixturevalue("blackwell_simulator")

    def choose(_, ranked):
        return next(x for x in ranked if _KERNELS[name](x.config))

    def check(function, shape, outputs=None, tolerance=0, dtype=np.float32, **inputs):
        """`shape` is the product's, and `outputs` has the types of any outputs but FP32 ones."""
        k = 128 if name == "split_k" else 8
        a, b = integers((*shape[:-1], k)), integers((shape[-1], k), seed=1).T
        exact = {x: wide(y) if np.result_type(y).kind in "fV" else y for x, y in inputs.items()}
        expected = function(wide(a) @ wide(b), **exact)
        expected = expected if isinstance(expected, dict) else {"D": expected}
        types = {"D": dtype} | (outputs or {})
        frames = {
            x: poisoned(device, np.atleast_2d(y).shape, types.get(x, np.float32))
            for x, y in expected.items()
        }
        given = {x: device.put(y) if isinstance(y, np.ndarray) else y for x, y in inputs.items()}
        given |= {"out" if x == "D" else x: frame.view for x, frame in frames.items()}
        with dispatcher.chosen_by(choose):
            warploom.matmul(device.put(a), device.put(b), epilogue=function, **given)
        for x, frame in frames.items():
            found, wanted = frame.read(), np.atleast_2d(expected[x])
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=x)

    return check
