"""A launch plan: all that is needed to run a compiled host function on a GPU, as plain data."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, NamedTuple, TypeVar

from .. import ir
from ..errors import WarploomError
from ..hw.tensor_map import DataType, Interleave, L2Promotion, OobFill, SwizzleMode, TensorMapFormat

_T = TypeVar("_T")

VERSION = 1
_MAGIC = b"warploom plan\0"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sHQ32s")  # Then the version, the JSON's size and a digest.

#: The IR's types by the names that a plan has for them.
TYPES = {value.name: value for value in vars(ir.types).values() if isinstance(value, ir.Type)}


class PlanFormatError(WarploomError, ValueError):
    """Some bytes are not a launch plan that this version can read."""


class Size(NamedTuple):
    """An extent, stride or integer that is given at run time. Those of one `symbol` are equal."""

    width: int = 32
    divisibility: int = 1
    symbol: int | None = None


class Argument(NamedTuple):
    """A tensor, pointer, scalar or stream that a call gives. Constants are not among these.

    `dtype` is a name such as "BFloat16". An integer in `shape` or `strides` is compiled in.
    A scalar that was compiled for as a symbolic size has `size`.
    """

    name: str
    kind: Literal["tensor", "pointer", "scalar", "stream"]
    dtype: str = ""
    alignment: int = 1
    shape: tuple[int | Size, ...] = ()
    strides: tuple[int | Size, ...] = ()
    size: Size | None = None
    is_written: bool = False


class Parameter(NamedTuple):
    """What a parameter of the host program is: a part of an argument, known by its position."""

    role: Literal["address", "extent", "stride", "scalar", "stream"]
    argument: int
    mode: int = 0

    @property
    def is_size(self) -> bool:
        """Whether it is part of a tensor's layout."""
        return self.role in ("extent", "stride")


class KernelRecipe(NamedTuple):
    """One launch in the host program: the machine code, and the attributes that never change.

    `parameters` are the names of types. `shared_bytes` is what the kernel allocates, and `where`
    shows the launch's source line.
    """

    name: str
    target: str
    parameters: tuple[str, ...]
    shared_bytes: int
    max_threads: int | None
    has_stream: bool
    has_dynamic_cluster: bool
    cooperative: bool
    programmatic: bool
    carveout: int | None
    fallback_cluster: tuple[int, ...] | None
    where: str
    symbol: str = ""
    cubin: bytes = b""


class TensorMapRecipe(NamedTuple):
    """What is compiled in of a tensor map, and the source line that makes it."""

    format: TensorMapFormat
    where: str


class Step(NamedTuple):
    """A statement of the host program. Results and operands are the numbers of slots.

    | `op` | `detail` | Meaning |
    |---|---|---|
    | add, sub, mul, div, rem, neg, abs, min, max | | As in C, in the result's type; integers wrap |
    | and, or, xor, not, shl, shr, ==, !=, <, <=, >, >= | | As in PTX |
    | select, convert, move | | `convert` is C's cast |
    | assign | | A `move` to a variable; no other slot is written twice |
    | assume | divisor, low, high | A `move` that checks its operand |
    | instruction | module, class, fields | Any other pure instruction of `isa` |
    | array, load, store | bytes, for `array` | A register array, its first operand, and an offset |
    | if, for, loop, scope | a number, for `scope` | Control flow over `blocks`, as in the IR |
    | exit, return | the scope, for `exit` | Leaves a scope, or the program |
    | refuse, trap | the message | Raises ValueError, or AssertionError |
    | tensor_map, launch | the recipe's position | Their operands are those of the IR |
    | record | whether it names a stream | Records an event |
    """

    op: str
    results: tuple[int, ...] = ()
    operands: tuple[int, ...] = ()
    detail: tuple[Any, ...] = ()
    blocks: tuple[tuple[Step, ...], ...] = ()
    where: str = ""


class Program(NamedTuple):
    """Host code. Each slot has a type, and may hold a constant. The first are the parameters."""

    types: tuple[str, ...]
    constants: dict[int, ir.Number]
    body: tuple[Step, ...]


def launch_operands(operands: Sequence[_T]) -> tuple[tuple[_T, ...], _T, Sequence[_T]]:
    """Split a launch's operands into its geometry, its stream and its kernel's arguments.

    The geometry is three extents each of the grid, block and cluster, and the shared memory.
    """
    return tuple(operands[:10]), operands[10], operands[11:]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield some steps and those inside them, in program order."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from walk(block)


def parameters_of(arguments: Sequence[Argument]) -> tuple[Parameter, ...]:
    """Return the parameters that stand for some arguments."""
    found = []
    for at, argument in enumerate(arguments):
        kind = argument.kind
        found.append(Parameter("address" if kind == "tensor" or kind == "pointer" else kind, at))
        found += [Parameter("extent", at, mode) for mode in _given_modes(argument.shape)]
        found += [Parameter("stride", at, mode) for mode in _given_modes(argument.strides)]
    return tuple(found)


def _given_modes(sizes: Sequence[int | Size]) -> list[int]:
    return [mode for mode, size in enumerate(sizes) if isinstance(size, Size)]


def at_line(cause: str, where: str) -> str:
    """Return a message followed by a source line, if one is known."""
    return f"{cause}\n{where}" if where else cause


@dataclass(frozen=True, eq=False, repr=False)
class LaunchPlan:
    """A compiled host function that only launches. `runtime.load_plan` makes it ready to run."""

    name: str
    target: str
    arguments: tuple[Argument, ...]
    program: Program
    kernels: tuple[KernelRecipe, ...]
    tensor_maps: tuple[TensorMapRecipe, ...]

    def __repr__(self) -> str:
        names = ", ".join(argument.name for argument in self.arguments)
        return f"<plan {self.name}({names}) for {self.target}>"

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """What each parameter of the program is, in order."""
        return parameters_of(self.arguments)

    def to_bytes(self) -> bytes:
        """Return the plan as a header, a JSON text and the cubins."""
        types, constants, body = self.program
        contents = {
            "name": self.name,
            "target": self.target,
            "arguments": self.arguments,
            "types": types,
            "constants": [*constants.items()],
            "body": body,
            "kernels": [(*kernel[:-1], len(kernel.cubin)) for kernel in self.kernels],
            "tensor_maps": [(vars(recipe.format), recipe.where) for recipe in self.tensor_maps],
        }
        text = json.dumps(contents, separators=(",", ":")).encode()
        payload = b"".join([text, *[kernel.cubin for kernel in self.kernels]])
        return _HEADER.pack(_MAGIC, VERSION, len(text), sha256(payload).digest()) + payload

    @staticmethod
    def from_bytes(data: bytes) -> LaunchPlan:
        """Return the plan that `to_bytes` gave. Raises PlanFormatError if that is not possible."""
        if not data.startswith(_MAGIC):
            raise PlanFormatError("this is not a launch plan, or its start is damaged")
        if len(data) < _HEADER.size:
            raise PlanFormatError("the launch plan is damaged: it ends within its header")
        _, version, length, digest = _HEADER.unpack_from(data)
        if version > VERSION:
            raise PlanFormatError(
                f"the launch plan has format version {version}, and this warploom reads up to "
                f"version {VERSION}; upgrade warploom, or compile the plan again"
            )
        payload = data[_HEADER.size :]
        if version < 1 or sha256(payload).digest() != digest:
            raise PlanFormatError("the launch plan is damaged: its checksum does not match")
        try:
            return _decode(json.loads(payload[:length]), payload[length:])
        except (ValueError, TypeError, LookupError) as error:
            raise PlanFormatError(f"the launch plan is damaged: {error}") from error


def _decode(contents: dict[str, Any], cubins: bytes) -> LaunchPlan:
    kernels, start = [], 0
    for *fields, length in contents["kernels"]:
        kernel = KernelRecipe(*map(as_tuples, fields))
        kernels.append(kernel._replace(cubin=cubins[start : start + length]))
        start += length
    return LaunchPlan(
        contents["name"],
        contents["target"],
        tuple([_argument(Argument(*fields)) for fields in contents["arguments"]]),
        Program(tuple(contents["types"]), dict(contents["constants"]), _steps(contents["body"])),
        tuple(kernels),
        tuple([TensorMapRecipe(_format(x), where) for x, where in contents["tensor_maps"]]),
    )


def as_tuples(value: Any) -> Any:
    """Return what JSON gave, with tuples for its lists."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _argument(read: Argument) -> Argument:
    def size(value: Any) -> Any:
        return Size(*value) if isinstance(value, list) else value

    shape, strides = tuple(map(size, read.shape)), tuple(map(size, read.strides))
    return read._replace(shape=shape, strides=strides, size=size(read.size))


def _steps(rows: list[Any]) -> tuple[Step, ...]:
    return tuple(
        [
            Step(op, (*results,), (*operands,), as_tuples(detail), (*map(_steps, blocks),), where)
            for op, results, operands, detail, blocks, where in rows
        ]
    )


def _format(fields: dict[str, Any]) -> TensorMapFormat:
    return TensorMapFormat(
        DataType(fields["data_type"]),
        fields["rank"],
        as_tuples(fields["box"]),
        as_tuples(fields["element_strides"]),
        SwizzleMode(fields["swizzle"]),
        Interleave(fields["interleave"]),
        L2Promotion(fields["l2_promotion"]),
        OobFill(fields["oob_fill"]),
        fields["im2col"],
    )
