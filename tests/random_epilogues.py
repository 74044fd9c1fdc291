"""Seeded random epilogues over the whole vocabulary, which are their own references in torch."""

import random

import torch
import torch.nn.functional as F

from warploom.operators.fusion import activation as act

# Each keeps its argument where it is finite and not too steep.
UNARY = [
    "-{}", "abs({})", "act.square({})", "act.exp(act.tanh({}))", "act.log(1 + abs({}))",
    "act.sqrt(1 + {} ** 2)", "act.rsqrt(2 + act.relu({}))", "act.erf({})", "act.relu({})",
    "F.relu({})", "F.leaky_relu({}, 0.25)", "act.leaky_relu({})", "act.sigmoid({})",
    "torch.tanh({})", "F.silu({})", "F.hardswish({})", "act.hardswish({})", "F.gelu({})",
    "act.gelu_tanh({})", "act.identity({})", "act.clamp({}, -1, 2)", "({}).clamp(min=0)",
    "torch.clamp({}, max=1)", "act.max({}, 0)", "act.min({}, 1)", "({}) ** 3 / 8",
    "(1 + abs({})) ** 1.5", "2 ** act.clamp({}, -2, 2)", "({}) * alpha",
]  # fmt: skip
BINARY = [
    "{} + {}", "{} - {}", "{} * {}", "{} / (1 + abs({}))", "act.maximum({}, {})",
    "torch.minimum({}, {})", "(1 + abs({})) ** act.tanh({})", "torch.clamp({}, min={})",
    "act.clamp({}, max={})", "{} * ({} > 0)", "{} * ({} == 1)", "torch.where(keep, {}, {})",
]  # fmt: skip
TERNARY = ["act.where({} >= 0, {}, {})", "act.where({} != 0, {}, {})", "clamp({}, {}, {})"]


def clamp(x, low, high):
    """The gradient of torch's own can't broadcast both bounds."""
    zeros = 0 * (x + low + high)
    return torch.clamp(x + zeros, low + zeros, high + zeros)


def random_epilogue(seed, shape, groups=None):
    """Return a function, and its operands, for a product of `shape`. Values are small integers."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    *batch, m, n = shape
    is_gated = rng.random() < 0.35

    def tensor(columns):
        shapes = [(), (columns,), (1, columns), (m, 1), (m, columns), (1, 1, 1, columns)]
        for count in [*batch, *([groups] if groups else [])]:
            shapes += [(count, 1, columns), (count, m, 1), (count, 1, 1), (count, m, columns)]
        return torch.randint(-2, 3, rng.choice(shapes), generator=generator).float()

    def expression(leaves, depth):
        if depth == 0:
            return rng.choice(leaves)
        form = rng.choice(rng.choice([UNARY, UNARY, BINARY, BINARY, BINARY, TERNARY]))
        parts = [expression(leaves, rng.randrange(depth)) for _ in range(form.count("{}"))]
        return form.format(*[f"({part})" for part in parts])

    width = n // 2 if is_gated else n
    operands = {"p": tensor(n), "q": tensor(width), "r": tensor(width), "alpha": 0.5}
    operands["keep"] = tensor(width) > 0
    if is_gated:
        start = f"gate, up = (accum {rng.choice('+*')} p).chunk(2, -1)"
        leaves, last = ["gate", "up", "q", "r"], rng.choice(["gate", "up"])
    else:
        start, leaves, last = "pass", ["accum", "accum", "p", "q", "r"], "accum"
    body = f"{expression(leaves, 3)} + {rng.choice(UNARY).format(last)}"
    namespace = {"act": act, "F": F, "torch": torch, "clamp": clamp}
    exec(f"def f(accum, p, q, r, alpha, keep):\n  {start}\n  return {body}", namespace)
    namespace["f"].__doc__ = f"{start}; {body}"
    return namespace["f"], operands


def reference(function, product, operands, ends=None):
    """Apply an epilogue in torch. With `ends`, each group has its own values, and other rows 0."""
    if ends is None:
        result = function(product, **operands)
        return result.reshape(*product.shape[:-1], -1)
    parts, m = [], len(product)
    for group, (start, end) in enumerate(zip([0, *ends], ends)):
        own = dict(operands)
        for name, x in operands.items():
            if isinstance(x, torch.Tensor) and x.dim() >= 2:
                x = x[group] if x.dim() == 3 else x.reshape(x.shape[-2:])
                own[name] = x[start:end] if len(x) == m else x
        parts.append(function(product[start:end], **own))
    return torch.cat([*parts, product.new_zeros(m - ends[-1], parts[0].shape[-1])])
