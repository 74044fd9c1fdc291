"""Several calls on torch tensors as one, for a layer whose kernels take less time than its host.

The calls are watched once. From then on they share one guard, and all that they pass to each other
is in one workspace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...runtime import framework_of
from ..utils.common import round_up
from . import calling
from .calling import Operation
from .launching import PreparedCall

_ALIGNMENT = 512  # As torch's own tensors have.


class _Step(NamedTuple):
    """A call, and its operands by name. `written` has the tensors that it writes."""

    call: PreparedCall
    operands: list[tuple[str, Any]]
    written: list[Any]


class Several(NamedTuple):
    """The result of calls that make several tensors. `rest` is the same at every run."""

    tensors: Sequence[Any]
    rest: Any


def _maker(like: Any, result: Any) -> Callable[[Any], tuple[Any, int]]:
    """Return a function of such a `like` that gives a tensor like a result, and its address."""
    framework, shape, strides = framework_of(like), tuple(result.shape), result.stride()
    allocate = framework.allocator(like, framework.describe(result).dtype)
    size = result.untyped_storage().nbytes() // result.itemsize  # Its rows may be padded.
    if result.is_contiguous() and size == result.numel():
        return lambda owner: allocate(owner, shape, None)

    def make(owner: Any) -> tuple[Any, int]:
        flat, address = allocate(owner, (size,), None)
        return flat.as_strided(shape, strides), address

    return make


class Recording:
    """Runs calls and notes them. It keeps their tensors, so that no two have one address."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.is_settled = True  # Whether every call had been made before, and has its best kernel.

    def run(self, operation: Operation, operands: Sequence[Any]) -> Any:
        """Compute an operation, and return its result."""
        known: list[PreparedCall] = []
        result = calling.run(operation, operands, known.append)
        if known and known[0].pending is None:
            named = zip(operation.names, (*operands[:-1], result))
            given = [(name, x) for name, x in named if x is not None]
            tensors = [x for _, x in given if hasattr(x, "data_ptr")]
            written = [result, *[tensors[at] for at in known[0].written]]
            self.steps.append(_Step(known[0], given, written))
        else:
            self.is_settled = False
        return result


class CallSequence:
    """Recorded calls, ready to launch on other inputs of the same layouts.

    Its values are its inputs', then the addresses of its results, and then those of its `_starts`.
    """

    def __init__(self, like: Any, result: Any) -> None:
        self._makers = [_maker(like, tensor) for tensor in _tensors_of(result)]
        self._several = result._replace(tensors=()) if type(result) is Several else None
        self._new_workspace = framework_of(like).workspace_allocator(like)
        self._launches: list[Callable[[Sequence[Any]], None]] = []
        self._starts: list[int] = []
        self._size = 0

    @classmethod
    def of(
        cls, steps: Sequence[_Step], names: Sequence[str], inputs: Sequence[Any], result: Any
    ) -> CallSequence | None:
        """Return None unless the calls alone lead from the inputs to the result.

        They find a tensor among the inputs by its address, and a number by its name.
        """
        results = _tensors_of(result)
        keys = [*map(_key, names, inputs), *[tensor.data_ptr() for tensor in results]]
        places = {key: at for at, key in enumerate(keys)}
        if len(places) < len(keys) or any(tensor.storage_offset() for tensor in results):
            return None
        made, given = cls(inputs[0], result), set(keys[: len(inputs)])
        filled = set(given)

        def reserved(size: int, starts: Sequence[int] = (0,)) -> list[int]:
            first = len(keys) + len(made._starts)
            made._starts += [made._size + start for start in starts]
            made._size += round_up(size, _ALIGNMENT)
            return list(range(first, first + len(starts)))

        for call, operands, written in steps:
            for tensor in written:
                if (address := tensor.data_ptr()) in given:
                    return None
                if address not in places:
                    (places[address],) = reserved(tensor.untyped_storage().nbytes())
                filled.add(address)
            own = [_key(name, x) for name, x in operands]
            if not filled.issuperset(own):  # Torch has made one of them, perhaps as a copy.
                return None
            scratch = reserved(call.workspace.size_bytes, call.workspace_starts)
            made._launches.append(call.on_values([*map(places.__getitem__, own), *scratch]))
        return made if filled.issuperset(keys) else None

    def launcher(self, shape: object) -> Callable[[list[Any], Sequence[Any]], Any]:
        """Return a function that launches all, as `PreparedCall.launcher` does for one."""
        makers, new_workspace, several = self._makers, self._new_workspace, self._several
        launches, starts, size = self._launches, self._starts, (max(self._size, 1),)

        def launch_now(values: list[Any], owners: Sequence[Any]) -> Any:
            results = []
            for make in makers:
                result, address = make(owners[0])
                results.append(result)
                values.append(address)
            _kept, first = new_workspace(owners[0], size, None)
            values += [first + start for start in starts]
            for launch in launches:
                launch(values)
            return result if several is None else Several(results, several.rest)

        return launch_now


def _tensors_of(result: Any) -> Sequence[Any]:
    return result.tensors if type(result) is Several else [result]


def _key(name: str, operand: Any) -> int | str:
    return operand.data_ptr() if hasattr(operand, "data_ptr") else name
