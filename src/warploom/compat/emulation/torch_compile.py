"""`torch.compile`. TorchDynamo and its back ends compile for the CPU, where the tensors are.

The traced program is told where its tensors would be, and the graph's results are put there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
import torch._dynamo.comptime
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._dynamo.utils import common_constant_types
from torch._dynamo.variables import ConstantVariable, TensorVariable
from torch.fx import Node

from .device import DeviceDescription
from .torch_placement import CPU, GPU, MARK, is_on_gpu, is_program, place, running_compiled
from .torch_tensors import SimulatedGpu


def _origins(node: Node) -> Iterator[Node]:
    """Yield what decides where a value is: the graph's inputs, and calls that name a device."""
    stack, seen = [node], {node}
    while stack:
        node = stack.pop()
        if MARK in node.meta or node.op == "placeholder":
            yield node
        else:
            earlier = [other for other in node.all_input_nodes if other not in seen]
            seen.update(earlier)
            stack += earlier


def _is_traced_on_gpu(variable: Any, translator: Any) -> bool:
    """Answer for a traced tensor, and guard the inputs that the answer rests on."""
    arguments = []
    for node in _origins(variable.as_proxy().node):
        if node.meta.get(MARK):
            return True
        if "grapharg" in node.meta:
            arguments.append(node.meta["grapharg"])
        elif MARK not in node.meta:  # The input of a subgraph, such as a backward function.
            inputs = translator.output.root_tracer.graph.find_nodes(op="placeholder")
            arguments += [other.meta["grapharg"] for other in inputs]
    tensors = [argument for argument in arguments if isinstance(argument.example, torch.Tensor)]
    for argument in tensors:
        if argument.is_tensor and not argument.pass_arg_as_tensor:
            install_guard(AttrSource(argument.source, MARK).make_guard(GuardBuilder.CONSTANT_MATCH))
    return any(is_on_gpu(argument.example) for argument in tensors)


def _answer(name: str, on_gpu: Any, on_host: Any) -> None:
    """Have TorchDynamo answer an attribute of a tensor, as no mode is asked for one."""

    def attribute(variable: Any, translator: Any) -> Any:
        is_told = name == MARK or is_program(translator.f_globals)
        if is_told and variable.device == CPU:
            answer = on_gpu if _is_traced_on_gpu(variable, translator) else on_host
            return ConstantVariable.create(answer)
        if name == MARK:
            return ConstantVariable.create(False)
        return own(variable, translator) if own else None

    own = getattr(TensorVariable, f"method_attr_{name}", None)
    setattr(TensorVariable, f"method_attr_{name}", attribute)


def _served_subtracer(subtracer: Callable[..., Any]) -> Callable[..., Any]:
    """A higher-order op is called by the mode, which is then off while its functions are traced."""

    @contextmanager
    def trace_subgraph(output: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        modes = output.root_tx.symbolic_torch_function_state
        with subtracer(output, *args, **kwargs) as tracer, ExitStack() as stack:
            if modes.cur_mode is not None and modes.cur_mode.python_type() is SimulatedGpu:
                modes.push_torch_function_mode(modes.cur_mode)
                stack.callback(modes.pop_torch_function_mode)
            yield tracer

    return trace_subgraph


def _has_flex_attention(graph: Any) -> bool:
    return any(
        getattr(node.target, "__name__", None) == "flex_attention"
        for module in graph.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
    )


def _served_compiler(call_user_compiler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call_user_compiler)
    def compile_graph(output: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = graph.graph.find_nodes(op="placeholder")
        named = [node for node in graph.graph.nodes if node.meta.get(MARK)]
        origins = [set(_origins(node)) for node in graph.graph.output_node().args[0]]
        backend = output.compiler_fn
        if getattr(backend, "__name__", None) == "inductor" and _has_flex_attention(graph):
            # Inductor's flex_attention for the CPU has neither gradients nor the LSE.
            output.compiler_fn = torch._dynamo.lookup_backend("aot_eager")
        try:
            compiled = call_user_compiler(output, graph, *args, **kwargs)
        finally:
            output.compiler_fn = backend

        @wraps(compiled)
        def run(*values: Any) -> Any:
            on_gpu = {*named, *(node for node, x in zip(inputs, values) if is_on_gpu(x))}
            for value in values:
                place(value, False)
            with running_compiled(bool(on_gpu)):
                results = compiled(*values)
            for result, sources in zip(results, origins):
                place(result, not on_gpu.isdisjoint(sources))
            return results

        return run

    return compile_graph


def install() -> None:
    """Serve the device to the functions that are compiled from now on."""
    torch.Tensor._is_on_simulated_gpu = property(is_on_gpu)  # For the guards.
    _answer(MARK, True, False)
    _answer("is_cuda", True, False)
    _answer("is_cpu", False, True)
    _answer("device", GPU, CPU)
    OutputGraph.call_user_compiler = _served_compiler(OutputGraph.call_user_compiler)
    OutputGraph.subtracer = _served_subtracer(OutputGraph.subtracer)
    common_constant_types.add(DeviceDescription)
    # After a graph break the mode runs eagerly, and is no function of the program's to compile.
    skip = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    set_code_exec_strategy(SimulatedGpu.__torch_function__.__code__, skip)
