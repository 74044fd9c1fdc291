import pytest
import torch

import warploom
from warploom.utils.tensor_helpers import torch_dtype


def test_a_type_that_an_older_torch_lacks_is_refused_by_name(monkeypatch):
    monkeypatch.delattr(torch, "float4_e2m1fn_x2", raising=False)
    monkeypatch.delattr(torch, "float8_e8m0fnu")
    with pytest.raises(TypeError, match=r"no dtype for Float4E2M1FN.*needs PyTorch 2\.8"):
        torch_dtype(warploom.Float4E2M1FN)
    with pytest.raises(TypeError, match=r"no dtype for .*Float8E8M0FNU"):
        torch_dtype(warploom.Float8E8M0FNU)
