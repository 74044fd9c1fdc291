"""Bad offsets, counts and indices are reported, and no kernel follows them out of a tensor."""

import numpy as np
import pytest
from gemms import BF16, POISON

import warploom
from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.kernels.common.groups import Groups
from warploom.kernels.gemm.sm80 import CONFIGS, Sm80Gemm
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.kernels.gemm.sm100 import Sm100Config, Sm100Gemm

KERNELS = {
    "sm_80": Sm80Gemm(CONFIGS[2]),
    "sm_90a": Sm90Gemm(Sm90Config(64, 64, 1, 1, ping_pong=True)),
    "sm_100a": Sm100Gemm(Sm100Config(64, (1, 1), use_2cta=False)),
}
MOST, LEAST = 2**31 - 1, -(2**31)
GOOD, BAD = list(range(16)), [0, 16, -1, MOST, LEAST, 17, 1, 2] * 2
# For each form: its vectors, the batches of A, B and C, and some values with their cause.
FORMS = {
    "k_grouped": (
        ("k_offsets", "b_indices"),
        (1, 1, 2),
        [([9, MOST], GOOD, "end of K"), ([LEAST, 17], GOOD, "negative"), ([3, 16], BAD, "`B`")],
    ),
    "gathered": (("offsets", "a_indices"), (1, 2, 1), [([MOST, 3], BAD, "offset|index")]),
    "masked": (("row_counts",), (2, 2, 2), [([MOST, 17], "over"), ([LEAST, -1], "negative")]),
}


def framed(batches, outside, by_rows=True):
    """Return a frame, and the (16, 16, batches) of ones in the middle of it."""
    frame = np.full((batches + 2, 48, 32), outside, BF16)
    inside = frame[1:-1, 16:32, 8:24]
    inside[...] = 1
    return frame, inside.transpose((1, 2, 0) if by_rows else (2, 1, 0))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("arch", KERNELS)
@pytest.mark.sampled(2)
def test_bad_vectors_are_reported_and_reach_nothing_outside(arch, form):
    names, batches, cases = FORMS[form]
    (_, a), (_, b) = (framed(count, np.nan, form != "k_grouped") for count in batches[:2])
    frame, c = framed(batches[2], POISON)
    vectors = [np.zeros(len(values), np.int32) for values in cases[0][:-1]]

    @cute.jit
    def launch(a, b, c, *vectors):
        KERNELS[arch](a, b, c, 1, groups=Groups(**dict(zip(names, vectors))))

    tensors = [from_dlpack(array, 16) for array in (a, b, c, *vectors)]
    with warploom.simulate(arch=arch):
        compiled = cute.compile(launch, *tensors)
        for *values, cause in cases:
            for vector, own in zip(vectors, values):
                vector[:] = own
            c[...] = POISON
            with pytest.raises(AssertionError, match=cause):
                compiled(*tensors)
            assert not np.isnan(c.astype(np.float32)).any()
            c[...] = POISON
            assert (frame == POISON).all()
