"""Runs a layer backward, and under torch's modes, for the tests of `mlp` and `moe`."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


def backward(step, inputs, frozen=(), order=1):
    inputs = [x.detach().requires_grad_(at not in frozen) for at, x in enumerate(inputs)]
    found, wanted = [step(*inputs)], [x for x in inputs if x.requires_grad]
    for left in reversed(range(order)):
        loss = sum(x.square().sum() for x in found[-len(wanted) :])
        found += torch.autograd.grad(loss, wanted, create_graph=left > 0, materialize_grads=True)
    return found


def assert_near(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert (one.double() - other).norm() <= tolerance * other.norm()


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if not op.is_view and "empty" not in op.name():
            self.names.append(op.name())
        return result


WRAPPERS = {
    "compiled": lambda f: torch.compile(f, fullgraph=True, backend="aot_eager", dynamic=True),
    "checkpoint": lambda f: lambda *x: checkpoint(f, *x, use_reentrant=False),
    "vmap": lambda f: lambda x, *rest: torch.vmap(lambda x: f(x, *rest))(torch.stack([x, -x])),
    "jvp": lambda f: lambda *x: torch.func.jvp(f, x, x)[1],
    "grad": lambda f: torch.func.grad(lambda *x: f(*x).sum(), 1),
}
