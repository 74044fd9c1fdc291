"""The shape of a program: functions hold blocks, blocks hold ops, and ops may hold blocks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ..locations import Location
from .target import Target
from .types import Type
from .values import Value

if TYPE_CHECKING:
    from .operation import Operation


class Bounds(NamedTuple):
    """The memory that a tensor may touch. Only the simulator looks at it.

    An `argument`, which has `modes`, may touch its own elements. Any other tensor may touch the
    bytes from `low` up to `high`, counted from the address that is the sum of `start`; and unless
    it `is_field`, the rest of the buffer or argument that holds that address.
    """

    start: tuple[Value, ...]
    low: int = 0
    high: int = 0
    is_field: bool = False
    argument: str = ""
    modes: tuple[Hashable, ...] = ()


class Op:
    """One use of an operation, with the line of the user's source that it came from.

    `reads` and `writes` are the bounds of the tensors that an access goes through.
    """

    __slots__ = ("blocks", "location", "operands", "operation", "reads", "results", "writes")

    def __init__(
        self, operation: Operation, operands: tuple[Value, ...], location: Location | None
    ) -> None:
        self.operation = operation
        self.operands = operands
        self.location = location
        self.results: tuple[Value, ...] = ()
        self.blocks: tuple[Block, ...] = ()
        self.reads: Bounds | None = None
        self.writes: Bounds | None = None


class Block:
    """A sequence of ops. Its values are visible to the ops after them, at any depth.

    A block `is_open` while it, or a block inside it, is being traced. `can_unroll` marks the
    body of a loop that could be traced again with a constant counter; `must_unroll` asks for it.
    """

    __slots__ = ("can_unroll", "function", "is_open", "must_unroll", "ops", "parent")

    def __init__(self, function: Function, parent: Block | None) -> None:
        self.function = function
        self.parent = parent
        self.ops: list[Op] = []
        self.is_open = False
        self.can_unroll = False
        self.must_unroll = False

    def make_op(
        self, operation: Operation, operands: tuple[Value, ...], location: Location | None
    ) -> Op:
        """Return a new op whose results belong to this block. The caller gives it its place."""
        op = Op(operation, operands, location)
        op.results = tuple([Value(type, self, op) for type in operation.result_types])
        return op

    def walk(self) -> Iterator[Op]:
        """Yield every op in this block and the blocks inside it, in program order."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Function:
    """Host code: the body of a `jit` function."""

    name: str
    target: Target
    location: Location | None = None
    parameters: list[Value] = field(default_factory=list)
    body: Block = field(init=False)

    def __post_init__(self) -> None:
        self.body = Block(self, None)

    def add_parameter(self, type: Type, name: str = "") -> Value:
        """Append a parameter and return it."""
        self.parameters.append(Value(type, self.body, name=name))
        return self.parameters[-1]


class SharedBuffer(NamedTuple):
    """A named range of a kernel's shared memory, counted in bytes from its start."""

    name: str
    offset: int
    size: int


@dataclass(eq=False)
class Kernel(Function):
    """Device code, traced for one launch.

    An extent of `grid`, `block` or `cluster` is None if it is known only at run time; `cluster`
    itself is None for a launch without clusters. `arguments` are the host's values for
    `parameters`. `shared_bytes` is what the kernel's allocators have handed out; if
    `arms_share_memory`, the two arms of a branch are handed the same bytes.
    """

    grid: tuple[int | None, ...] = (None, None, None)
    block: tuple[int | None, ...] = (None, None, None)
    cluster: tuple[int | None, ...] | None = None
    max_threads: int | None = None
    min_blocks: int | None = None
    arguments: list[Value] = field(default_factory=list)
    arms_share_memory: bool = False
    shared_bytes: int = 0
    shared_buffers: list[SharedBuffer] = field(default_factory=list)
    shared_allocations: list[range] = field(default_factory=list)  # Each may hold many buffers.

    @property
    def thread_bound(self) -> int | None:
        """The most threads that a CTA can have, if that is known while compiling."""
        return self.max_threads or prod(extent or 0 for extent in self.block) or None
