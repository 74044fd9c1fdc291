"""Outside a trace, the functions agree with torch's, on its tensors and on NumPy's arrays."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from warploom.operators.fusion import activation

X = torch.linspace(-6, 6, 24, dtype=torch.float64).reshape(4, 6)
_AS_IN_TORCH = "abs erf exp gelu hardswish leaky_relu relu sigmoid silu square sum max min tanh"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        *[
            (n, (X,), getattr(functional, n, getattr(torch, n, None))(X))
            for n in _AS_IN_TORCH.split()
        ],
        *[(n, (X.abs(),), getattr(X.abs(), n)()) for n in ("log", "sqrt", "rsqrt")],
        ("gelu_tanh", (X,), functional.gelu(X, approximate="tanh")),
        ("swiglu", (X,), functional.silu(X[:, :3]) * X[:, 3:]),
        ("clamp", (X, -1, 2), X.clamp(-1, 2)),
        ("min", (X, -X, 0.5), -X.abs()),
        ("where", (X, X, 1), X),
        ("sum", (X, -1), X.sum(-1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_function(name, arguments, expected):
    function = getattr(activation, name)
    torch.testing.assert_close(function(*arguments), expected)
    arrays = [x.numpy() if isinstance(x, torch.Tensor) else x for x in arguments]
    np.testing.assert_allclose(function(*arrays), expected, atol=1e-12)
