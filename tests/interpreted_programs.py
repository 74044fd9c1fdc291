"""Runs programs by torch's operations in place of kernels, so that hundreds can be tried."""

from functools import partial

import torch
import torch.nn.functional as F

from warploom.operators import GatheredOperand, KGroupedGemmArguments, calls
from warploom.operators.fusion.expression import parts_of
from warploom.operators.fusion.stage import split
from warploom.torch.ops import elementwise

FUNCTIONS = {
    "detach": torch.clone,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "silu_gate": torch.sigmoid,
    "gelu_gate": torch.special.ndtr,
    "gelu_tanh_gate": lambda x: torch.sigmoid((8 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)),
}
REDUCTIONS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin, "logsumexp": torch.logsumexp}


def value_of(value, inputs, known=()):
    found = dict(known)
    for part in parts_of(value, stop_at=REDUCTIONS):
        if part.function == "constant":
            found[part] = torch.tensor(float.fromhex(part.detail))
        elif part.function == "input":
            x, half = inputs[part.detail[0]], part.detail[1]
            found[part] = x if half is None or x.shape[-1:] in ((), (1,)) else x.chunk(2, -1)[half]
        elif part not in found:
            name = part.function
            function = FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(F, name)
            found[part] = function(*[found[x] for x in part.operands]).float()
    return found[value]


def evaluate(traced, shape, operands, offsets=None):
    """What `elementwise.evaluate` does, for programs that may have `accum` and D too."""
    ends = [shape[-2]] if offsets is None else offsets.tolist()
    spans = list(zip([0, *ends], ends))

    def own(x, group):
        x = torch.as_tensor(x).float()
        x = x.reshape(x.shape[-3:])[group] if offsets is not None and x.shape[-3:-2] > (1,) else x
        return x.reshape(x.shape[-len(shape) :])

    names = [name for name in (*traced.inputs, "accum") if name in operands]
    for name, value in zip(traced.outputs, traced.terms):
        total, halves = split(value, traced.program.accumulator_halves)
        pieces = []
        for group, (start, end) in enumerate(spans):
            inputs = {x: own(operands[x], group) for x in names}
            values = [value_of(x, inputs).expand(shape) for x in halves.values()]
            pieces.append(torch.cat(values, -1)[..., start:end, :])
        target = operands["stored" if name == "accum" else name]
        if total is not None:
            dim = total.detail[0] or tuple(range(len(shape)))
            is_by_group = offsets is not None and target.shape[-3:-2] > (1,)
            pieces = pieces if is_by_group else [torch.cat(pieces, -2)]
            totals = [REDUCTIONS[total.function](x, dim, True) for x in pieces]
            pieces = [value_of(value, inputs, {total: x}) for x in totals]
        found = torch.cat(pieces, -2)
        rows = 0 if target.numel() == found.numel() else shape[-2] - ends[-1]
        target.copy_(F.pad(found, (0, 0, 0, rows)).view(target.shape))


def copied(operand):
    if not isinstance(operand, GatheredOperand):
        return operand
    x, indices = operand._given
    return x[indices].T if operand.is_transposed else x[indices]


def compute(kind, inputs, out, traced, operands, out_dtype, performance, steps=()):
    """What `calls.compute` does for a product of floats."""
    inputs = list(map(copied, inputs))
    (a, b), offsets = [x.float() for x in inputs[:2]], (*inputs, None)[2]
    ends = [] if offsets is None else offsets.tolist()
    spans = list(zip([0, *ends], ends))
    if kind is KGroupedGemmArguments:
        product = torch.stack([a[:, start:end] @ b[start:end] for start, end in spans])
    elif spans:
        product = torch.cat([a[start:end] @ w for w, (start, end) in zip(b, spans)])
        product = F.pad(product, (0, 0, 0, len(a) - ends[-1]))
    else:
        product = a @ b
    if traced is None:
        return product.to(out_dtype or inputs[0].dtype)
    shape = *product.shape[:-1], product.shape[-1] // (2 if traced.program.is_gated else 1)
    out = torch.empty(shape, dtype=out_dtype or inputs[0].dtype) if out is None else out
    given = operands | {"stored": operands.get("accum"), "accum": product, "D": out}
    evaluate(traced, shape, given, None if kind is KGroupedGemmArguments else offsets)
    return out


def install(monkeypatch):
    """Have the ops run programs here."""
    monkeypatch.setattr(elementwise, "evaluate", evaluate)
    monkeypatch.setattr(calls, "compute", compute)
    monkeypatch.setattr("warploom.torch.gemm_calls.compute", compute)
