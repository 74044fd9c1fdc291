"""Casts and rounding give what storing in a tensor of the type would."""

import ml_dtypes
import numpy as np
import pytest
import torch
from products import BF16, E4M3, E5M2

import warploom
from warploom.operators.fusion.activation import cast, ceil, column_index, floor, round, trunc
from warploom.operators.fusion.tracing import trace

TYPES = [np.float16, BF16, E4M3, E5M2, warploom.Float4E2M1FN, bool, np.int8, np.uint8, np.int32]
EDGES = [0, 0.25, 0.5, 1.5, 2.5, 17, 19, 464, 465, 61440, 65520, 3e9, 2**-10, 3 * 2**-10, np.inf]
VALUES = np.array([*EDGES, np.nan, *2 ** np.random.default_rng(0).uniform(-18, 9, 16)], np.float32)
VALUES = np.stack([VALUES, -VALUES])


def test_every_cast_and_rounding(run):
    def epilogue(accum, x):
        casts = {f"cast{at}": cast(x, dtype) for at, dtype in enumerate(TYPES)}
        whole = {f.__name__: f(x) for f in (floor, ceil, trunc, round)}
        return {"D": cast(floor(column_index(accum) * 9), np.int8) + accum, **casts, **whole}

    run(epilogue, VALUES.shape, {"cast8": np.int32}, x=VALUES)


def test_the_reference_saturates_and_passes_gradients_through():
    x = torch.tensor([0.3, -19, 500, torch.inf], dtype=torch.float64, requires_grad=True)
    found = cast(x, torch.float8_e4m3fn)
    assert found.tolist() == [0.3125, -20, 448, 448]
    assert torch.autograd.grad(found.sum(), x)[0].tolist() == [1, 1, 0, 0]
    assert cast(x, torch.int8).tolist() == [0, -19, 127, 127]
    assert round(2.345, 1) == 2.3


@pytest.mark.parametrize(
    ("spelt", "plain"),
    [
        (lambda accum: accum.to(torch.bfloat16).float(), lambda accum: cast(accum, BF16)),
        (lambda accum: accum.half().int(), lambda accum: accum.astype(np.float16).astype(np.int32)),
        (lambda accum: np.rint(torch.round(accum)), lambda accum: round(accum).round()),
        (lambda accum: accum.to(torch.float32).detach(), lambda accum: accum),
    ],
)
def test_spellings(spelt, plain):
    assert trace(spelt)[0] == trace(plain)[0]


def test_refusals():
    with pytest.raises(TypeError, match="but not to float8_e8m0fnu"):
        trace(lambda accum: cast(accum, ml_dtypes.float8_e8m0fnu))
    with pytest.raises(ValueError, match="not to 2 digits"):
        trace(lambda accum: round(accum, 2))
