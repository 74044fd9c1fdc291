"""A `QuantizedTensor` among torch's other tensors."""

import copy
import io
from contextlib import nullcontext

import pytest
import torch

import warploom.torch as wt


def quantized(*shape, format="int4", **options):
    options = {"group_size": 32, "zero_point": format == "int4", **options}
    return wt.quantize(torch.randn(shape, dtype=torch.bfloat16), format, **options)


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("copied", [copy.deepcopy, copy.copy, saved, torch.clone])
def test_a_copy_has_its_own_memory(copied):
    weight = quantized(2, 5, 70).mT
    expected, other = weight.dequantize(), copied(weight)
    weight.copy_(quantized(2, 5, 70).mT)
    assert torch.equal(other.dequantize(), expected) and other.stride() == weight.stride()
    assert not torch.equal(weight.dequantize(), expected)
    if copied is not torch.clone:
        other = copied(torch.nn.Parameter(weight, requires_grad=False))
        assert isinstance(other, torch.nn.Parameter) and not other.requires_grad


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    ("operation", "stays_quantized"),
    [
        (lambda w: w.mT, True),
        (lambda w: w[1].T, True),
        (lambda w: w.permute(0, 2, 1)[1:], True),
        (lambda w: w.detach().cpu(), True),
        (lambda w: torch.cat([w, w[:1]]), True),
        (lambda w: torch.cat([w, w], 1), True),
        (lambda w: torch.stack([w[2], w[0]]), True),
        (lambda w: torch.cat([w, w], 2), False),
        (lambda w: w.mT.contiguous(), False),
        (lambda w: w[:, 1], False),
        (lambda w: w.double() + w, False),
        (lambda w: torch.nn.functional.embedding(torch.tensor([3]), w[0]), False),
    ],
)
def test_an_operation_sees_the_values(operation, stays_quantized, mode):
    weight = quantized(3, 5, 70)
    with mode():
        found = operation(weight)
    assert isinstance(found, wt.QuantizedTensor) == stays_quantized
    assert torch.equal(found, operation(weight.dequantize()))


def test_moving_keeps_the_values(place):
    weight = quantized(5, 70, format="mxfp4")
    moved = weight.to(place, torch.float16)
    assert (moved.device.type, moved.dtype, moved.nbytes) == (place, torch.float16, weight.nbytes)
    assert torch.equal(moved.dequantize().cpu(), weight.dequantize(torch.float16))
    assert weight.to("meta").dequantize().shape == (5, 70)
    weight.data = moved.cpu()
    assert weight.dequantize().dtype == torch.float16 and "'mxfp4', group_size=32" in str(weight)


def test_its_parts_can_be_put_in_shared_memory():
    layer = torch.nn.Linear(64, 4)
    wt.quantize_linears(layer, "int4")
    expected = layer.weight.dequantize()
    assert not layer.weight.is_shared() and layer.share_memory().weight.is_shared()
    assert torch.equal(layer.weight.dequantize(), expected)


def test_it_takes_a_quarter_of_the_memory():
    assert quantized(64, 256, group_size=128, zero_point=False).nbytes == 64 * (128 + 2 * 2)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda w: w.data.add_(1), "add_.* would write to a quantised weight"),
        (lambda w: w.__setitem__(0, 1), "would write"),
        (lambda w: w.copy_(w.dequantize()), "would write"),
        (lambda w: torch.add(w, 1, out=w), "would write"),
        (lambda w: w.copy_(quantized(4, 64, group_size=64)), "the same format, groups"),
        (lambda w: setattr(w, "data", w.dequantize()), "replace it whole"),
        (lambda w: torch.cat([w, quantized(4, 64, format="int8")]), "can't be joined"),
        (lambda w: wt.quantize(w, "int8"), "not a QuantizedTensor"),
        (torch.from_dlpack, "no values in memory"),
    ],
)
def test_refusals(write, message):
    with pytest.raises((BufferError, RuntimeError, TypeError, ValueError), match=message):
        write(quantized(4, 64))
