"""The simulated GPU inside autograd's engine, whose own gradients no function mode sees."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from .torch_placement import MARK, is_on_gpu, running_compiled, settle, tensors_in
from .torch_tensors import serving


def _computes_on_gpu(node: Any) -> bool:
    """Whether a node's inputs come from the GPU: from a leaf that is there, or from a move."""
    queue, seen = deque([node]), {node}
    while queue:
        node = queue.popleft()
        found = is_on_gpu(node.variable) if hasattr(node, "variable") else node.metadata.get(MARK)
        if found:
            return True
        if found is None:
            earlier = {other for other, _ in node.next_functions if other is not None} - seen
            seen |= earlier
            queue += earlier
    return False


def _served_engine(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with serving():  # The engine gives its caller's modes to every node and hook.
            gradients = run(*args, **kwargs)
        # `autograd.grad` returns one for each input, and `backward` none.
        for source, gradient in zip(args[4] if len(args) > 4 else (), gradients or ()):
            is_tensor = isinstance(source, torch.Tensor)
            if is_on_gpu(source) if is_tensor else _computes_on_gpu(source.node):
                settle(gradient)
        return gradients

    return run_backward


def _served_node(apply: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(apply)
    def apply_backward(node: Any, *gradients: Any) -> Any:
        on_gpu = _computes_on_gpu(node)
        if on_gpu:
            for gradient in tensors_in(gradients):
                settle(gradient)
        is_compiled = node._forward_cls.__module__.startswith("torch._functorch.")
        with running_compiled(on_gpu and is_compiled):
            return apply(node, *gradients)

    return apply_backward


def install() -> None:
    """Serve the device to backward functions and hooks, and put their gradients on it."""
    engine = _served_engine(torch.autograd.graph._engine_run_backward)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = engine
    for name in ("apply", "apply_boxed"):
        if name in vars(BackwardCFunction):
            setattr(BackwardCFunction, name, _served_node(getattr(BackwardCFunction, name)))
