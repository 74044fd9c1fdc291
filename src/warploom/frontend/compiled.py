"""A host function that has been traced for certain arguments, and calling it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from inspect import BoundArguments, Parameter, Signature
from itertools import chain
from typing import Any

from .. import ir, runtime
from ..errors import CompileError
from ..layout import ComposedLayout, Layout, map_dynamic
from ..locations import hide_library_frames
from ..passes.contraction import contract
from ..runtime import simulation
from ..runtime.export.files import Export
from ..runtime.planning import HostFunction
from .calling import interface
from .calling.arguments import Binding, Spec, StaticSpec, StreamSpec, constants_of
from .calling.calls import Calls, Miss, Prepared
from .calling.constants import leaves, static_key
from .calling.decorated import Decorated
from .calling.options import Options
from .calling.ties import tie
from .exporting import Place, export_to_c
from .hints import Constexpr, as_annotated, is_traced_class
from .numeric import Numeric, is_dynamic
from .trace import tracing
from .watching import Recorder, is_constant

# Tracing writes to the objects that it is given, which threads may share.
_tracing_lock = threading.RLock()


def _unlock_in_child() -> None:
    """The thread that was tracing does not exist in a forked process."""
    global _tracing_lock
    _tracing_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class CompiledFunction:
    """A `jit` function, compiled for the types, static shapes and constants of some arguments.

    Call it with arguments like those. The constant ones may be left out; one that is passed must
    be as it was when it was compiled in. Globals and `self` are never read again.
    """

    def __init__(
        self,
        function: Decorated,
        specs: Mapping[str, Spec],
        target: ir.Target,
        options: Options,
        bound_count: int = 0,
    ) -> None:
        self.__name__ = function.__name__
        self._specs = specs
        self._calls = Calls()
        self._signatures = _signatures(function, specs, bound_count)
        self._omittable = {name for name, hint in function.annotations.items() if hint is Constexpr}
        host = HostFunction(function.symbol, target, function.location)
        constants = {name: list(constants_of(spec)) for name, spec in specs.items()}
        # The arguments in which something could change without their key showing it.
        self._watched = [
            name
            for name in list(specs)[bound_count:]
            if any(_may_change(leaf) for each in constants[name] for leaf in leaves(each.value))
        ]
        with _tracing_lock:
            recorder = self._recorder(function)
            with tracing(host), recorder.recording():
                self._result = _trace_body(function, specs, host)
            self._guard = recorder.guard()
        if options.fmad:
            contract(host)
        for constant in chain(*constants.values()):
            constant.traced_keys.add(static_key(constant.value))
        self._host_target = options.host
        self._executable = runtime.Executable(host, options.compiler)

    def _recorder(self, function: Decorated) -> Recorder:
        recorder = Recorder(is_ambient=False)
        for name in self._watched:
            for constant in constants_of(self._specs[name]):
                recorder.add_argument(constant.value)
        return recorder

    def __repr__(self) -> str:
        return f"<compiled {self.__name__}{self._signatures[0]} for {self.target}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if simulation() is not None or ir.active():
                return self._call_anew(None, args, kwargs)
            key = self._calls.repeat(args, kwargs)
            return None if key is None else self._call_anew(key, args, kwargs)
        except BaseException as error:
            hide_library_frames(error)
            raise

    def _call_anew(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if ir.active():
            raise CompileError(
                f"the compiled `{self.__name__}` is called while another function is compiled",
                "call the @cute.jit function itself",
            )
        arguments = self._match(args, kwargs)
        passed = [name for name in self._watched if arguments.get(name) is not None]
        if passed and not self._guard.holds():
            raise ValueError(
                f"{' or '.join(f'`{name}`' for name in passed)} was compiled in, and "
                f"{', '.join(dict.fromkeys(self._guard.changed()))} has changed since; compile the "
                "function again, or call the @cute.jit function itself"
            )
        guard = self._guard if passed else None
        return self._run(arguments, Miss(self._calls, key, args, kwargs, self._match, guard))

    def _run(self, arguments: Mapping[str, Any], miss: Miss) -> Any:
        """Check and make a call, and keep its launch for others of its signature if that can be."""
        binding, executable = self._bind(arguments), self._executable
        device = runtime.choose_device(binding.devices)
        prepared = None
        if binding.devices and self._result is None:  # Without data, the device may change.
            prepared = executable.prepare(device, binding.views, binding.numbers)
        if prepared is None or device.ordinal is None:
            try:
                return self._run_bound(device, binding)
            finally:  # A call that fails may have written too.
                executable.mark(binding.pointed_into)
        launch, values = prepared
        ties = tie(executable.arguments, values, self._specs, miss.match, miss.args, miss.kwargs)
        if ties is not None:
            miss.calls.add(miss, Prepared(launch, device.ordinal, values, ties))
        named = [(name, view.owner) for name, view in binding.views] + binding.pointed_into
        runtime.launch_after(launch, values, [owner for _, owner in named], device.ordinal)
        executable.mark(named)
        return None

    def _run_bound(self, device: runtime.Device, binding: Binding) -> Any:
        numbers = iter(self._executable.run(device, binding.views, binding.numbers))
        return _map_results(self._result, lambda number: type(number)(next(numbers)))

    def run(self, arguments: Mapping[str, Any]) -> Any:
        """Run with arguments by name, checking them all."""
        binding = self._bind(arguments)
        return self._run_bound(runtime.choose_device(binding.devices), binding)

    def _bind(self, arguments: Mapping[str, Any]) -> Binding:
        binding = Binding()
        for name, spec in self._specs.items():
            if name in arguments and not (arguments[name] is None and name in self._omittable):
                spec.bind(arguments[name], name, binding)
        return binding

    def build(self, device: runtime.Device) -> None:
        """Compile and load the kernels now, if the device is a GPU, and not at their launch."""
        self._executable.build(device)

    def export_to_c(
        self,
        file_path: Place | None = None,
        file_name: str | None = None,
        function_prefix: str | None = None,
        *,
        object_file_path: Place | None = None,
        function_name: str | None = None,
        export_only_tvm_ffi_symbols: bool = False,
    ) -> None:
        """Save it for C, C++ and `cute.runtime.load_module`. It needs a C compiler, but no GPU.

        Given a folder and a `file_name`, it writes a header and an object file, whose names start
        with `function_prefix`. Given an object file's path, it writes an object whose one symbol,
        `__tvm_ffi_<function_name>`, is for TVM-FFI; `export_only_tvm_ffi_symbols` changes nothing.
        """
        described = self._interface
        export = Export(self._executable, described, interface.passed(described), self._host_target)
        export_to_c(export, file_path, file_name, function_prefix, object_file_path, function_name)

    @cached_property
    def _interface(self) -> dict[str, Any]:
        names = {argument.name for argument in self._executable.arguments}
        return interface.describe(
            self._specs, self._signatures, self._omittable, self._result, names
        )

    @property
    def target(self) -> ir.Target:
        """The architecture that it was compiled for."""
        return self._executable.target

    @property
    def kernels(self) -> list[runtime.CompiledKernel]:
        """Each launch's kernel, with its IR, CUDA C++, PTX and resources. No GPU is needed."""
        return self._executable.kernels

    @property
    def plan(self) -> runtime.LaunchPlan:
        """All that a GPU needs to run it, as data that can be saved. It needs NVRTC, but no GPU.

        Raises ValueError if the host code does more than launch, such as print or return a number.
        """
        return self._executable.launch_plan

    @property
    def ir(self) -> str:
        """A listing of the host code and the kernels."""
        host = ir.to_text(self._executable.function)
        return "\n\n".join([host, *(kernel.ir for kernel in self.kernels)])

    @property
    def host_source(self) -> str:
        """The Python that the host code became."""
        return self._executable.host_source

    @property
    def cuda(self) -> str:
        """The CUDA C++ of each kernel."""
        return "\n".join(kernel.cuda for kernel in self.kernels)

    @property
    def ptx(self) -> str:
        """The PTX of each kernel. It needs NVRTC, but no GPU."""
        return "\n".join(kernel.ptx for kernel in self.kernels)

    @property
    def summary(self) -> str:
        """Each kernel's threads, registers and shared memory, in words."""
        return "\n".join(kernel.summary for kernel in self.kernels)

    __ptx__ = ptx
    __mlir__ = ir

    @property
    def __sass__(self) -> str:
        return "\n".join(kernel.sass for kernel in self.kernels)

    @property
    def __cubin__(self) -> bytes:
        return b"".join(kernel.cubin for kernel in self.kernels)

    def _match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
        bound = self._best_binding(args, kwargs)
        given = set(bound.arguments)
        bound.apply_defaults()
        return {
            name: value
            for name, value in bound.arguments.items()
            if name in given or not isinstance(self._specs[name], StaticSpec)
        }

    def _best_binding(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundArguments:
        count, fallback = len(args) + len(kwargs), None
        # A signature that the arguments fill exactly comes before one that needs its defaults.
        for signature in sorted(self._signatures, key=lambda s: len(s.parameters) != count):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                continue
            nones = [self._specs[name] for name, x in bound.arguments.items() if x is None]
            if all(isinstance(spec, StaticSpec | StreamSpec) for spec in nones):
                return bound
            fallback = fallback or bound
        if fallback is None:
            expected = ", ".join(self._signatures[0].parameters)
            raise TypeError(
                f"the compiled {self.__name__} takes ({expected}), but got {count} arguments"
            )
        return fallback


def _signatures(
    function: Decorated, specs: Mapping[str, Spec], bound_count: int
) -> list[Signature]:
    """The ways to call: without the Constexprs, without any constants, and with everything."""
    every = [
        parameter.replace(annotation=Parameter.empty)
        for parameter in list(function.signature.parameters.values())[bound_count:]
        if specs[parameter.name] != StreamSpec(is_implicit=True)
    ]
    dynamic = [p for p in every if function.annotations[p.name] is not Constexpr]
    changing = [p for p in dynamic if not isinstance(specs[p.name], StaticSpec)]
    return [Signature(parameters) for parameters in (dynamic, changing, every)]


def _may_change(leaf: Any) -> bool:
    """A named tuple's class counts as a global does. Watching it would halve a trace's speed."""
    return not (is_constant(leaf) or (isinstance(leaf, type) and issubclass(leaf, tuple)))


def _trace_body(function: Decorated, specs: Mapping[str, Spec], host: ir.Function) -> Any:
    bound = function.signature.bind_partial()
    for name, spec in specs.items():
        value = bound.arguments[name] = as_annotated(
            spec.declare(host, name), function.annotations[name]
        )
        # A class of arguments, such as the runtime's Pointer, stands for what they are traced as.
        expected = getattr(function.annotations[name], "_traced_as", function.annotations[name])
        if is_traced_class(expected) and value is not None and not isinstance(value, expected):
            hint = "; pass a NumPy array or a torch tensor" if expected.__name__ == "Tensor" else ""
            raise TypeError(
                f"`{name}` must be a {expected.__name__}, not {type(value).__name__}{hint}"
            )
    result = function.body(*bound.args, **bound.kwargs)
    returned: list[Numeric] = []
    _map_results(result, lambda number: returned.append(number) or number)  # type: ignore[func-returns-value]
    if values := [number.ir for number in returned]:
        ir.Return(tuple([value.type for value in values]))(*values)
    return result


def _map_results(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Rebuild a function's result with each run-time number replaced."""
    if isinstance(value, tuple | list):
        items = [_map_results(item, replace) for item in value]
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    if isinstance(value, dict):
        return {key: _map_results(item, replace) for key, item in value.items()}
    if isinstance(value, Layout | ComposedLayout):
        return map_dynamic(replace, value)
    return replace(value) if is_dynamic(value) else value
