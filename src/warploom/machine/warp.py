"""A warp, and all that an instruction's semantics can ask of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from ..hw.spaces import Space
from .checks.clocks import Agent, Order
from .checks.reports import Site
from .checks.undefined import Source
from .lanes import (
    LANE_IDS,
    Bytes,
    Lanes,
    first_lane,
    flags_of,
    group_lanes,
    in_lane,
    lanes_in,
    spell_lanes,
)
from .memory import accesses
from .tma.copies import Groups
from .waiting import Wait

if TYPE_CHECKING:
    from ..ir import Array
    from .block import Block
    from .checks.overruns import Reach
    from .mma.warpgroup import Warpgroup
    from .registers import RegisterArray

_START = Site("the start of the kernel", None)


class Warp:
    """32 threads that run an instruction together.

    `mask` has a bit for each lane that runs the present one, whose `site` is its name and line.
    A value is a NumPy array of 32, or a NumPy scalar that the lanes share; see `machine.lanes`.
    """

    def __init__(self, block: Block, agent: Agent, lanes: int) -> None:
        self.block = block
        self.device = block.device
        self.agent: Agent = agent
        self.mask: int = lanes
        self.site: Site = _START
        self.order: Order = Order(agent, lanes, self.device.check)
        self.registers: dict[Array, RegisterArray] = {}
        # Set by a read of uninitialised memory. While `moves_shadow`, `read` and `write` work on
        # the shadow bits that tell such bytes, instead of on the data.
        self.has_read_undefined = False
        self.moves_shadow = False
        self.undefined_source: Source | None = None
        # The tensors that the present instruction goes through, if it has any.
        self.reads: Reach | None = None
        self.writes: Reach | None = None
        self.is_producer = False
        self.polled: Wait | None = None  # What a test of an mbarrier has just found it to wait for.
        self.activity = ""  # What the program says that it is in the middle of, to be appended.

    @property
    def alive(self) -> int:
        """The mask of the lanes that exist and have not exited."""
        return self.order.alive

    @property
    def active(self) -> Lanes:
        """`mask` as 32 booleans."""
        return flags_of(self.mask)

    @property
    def first_lane(self) -> int:
        """The lowest lane in `mask`."""
        return first_lane(self.mask)

    @property
    def warpgroup(self) -> Warpgroup:
        return self.block.warpgroup_of(self)

    @cached_property
    def copy_groups(self) -> Groups:
        """The `cp.async`s that have not been waited for."""
        return Groups()

    @cached_property
    def bulk_groups(self) -> Groups:
        """The bulk copies to global memory that have not been waited for."""
        return Groups()

    def special(self, register: str) -> Lanes:
        """Return a special register, such as "laneid" or "tid.x"."""
        value = self.block.cluster.shape.registers[self.agent.index].get(register)
        return self.block.special(register) if value is None else value

    def each_lane(self, *values: Lanes) -> Iterator[list[Any]]:
        """Yield each active lane's values as Python numbers, with `mask` narrowed to that lane."""
        mask = self.mask
        for lane in lanes_in(mask):
            self.mask = 1 << lane
            yield [in_lane(value, lane) for value in values]
        self.mask = mask

    def each_group(self, *values: Lanes) -> Iterator[tuple[Any, ...]]:
        """As `each_lane`, but take together the lanes whose values are equal."""
        mask = self.mask
        for numbers, self.mask in group_lanes(mask, *values).items():
            yield numbers
        self.mask = mask

    def uniform(self, value: Lanes, hint: str = "") -> Any:
        """Return as a Python number an operand that must be the same in all the active lanes."""
        if not value.ndim:
            return value.item()
        number = value[self.first_lane]
        if (differs := (value != number) & self.active).any():
            lane = int(LANE_IDS[differs][0])
            found = f"lane {self.first_lane} has {number} and lane {lane} has {value[lane]}"
            fault = f"needs the same operand in every lane, but {found}"
            self.fail("invalid-operand", fault, hint)
        return number.item()

    def read(
        self, space: Space, address: Lanes, size: int, order: str = "weak", scope: str | None = None
    ) -> Bytes:
        """Return a row of `size` bytes for each of the 32 lanes, read by the active ones.

        Bounds, alignment to `size` and races are checked. The other lanes' rows hold anything.
        """
        return accesses.read(self, space, address, size, order, scope)

    def write(
        self,
        space: Space,
        address: Lanes,
        data: Bytes,
        order: str = "weak",
        scope: str | None = None,
    ) -> None:
        """Have each active lane write its row of `data`, with the checks of `read`."""
        accesses.write(self, space, address, data, order, scope)

    def update(
        self,
        space: Space,
        address: Lanes,
        size: int,
        change: Callable[[Bytes, Any, bool], Any],
        order: str,
        scope: str,
        reads: bool,
    ) -> Bytes:
        """Change memory atomically, and return what each lane found there.

        `change(old, lanes, is_shared)` gives the new rows for the old rows of some lanes. Only an
        update that `reads` can acquire.
        """
        return accesses.update(self, space, address, size, change, order, scope, reads)

    def who(self, lanes: int | None = None) -> str:
        """Name some lanes, by default the active ones, with their warp and CTA."""
        return f"{self.agent}, {spell_lanes(self.mask if lanes is None else lanes)}{self.activity}"

    def fail(
        self, rule: str, fault: str, hint: str = "", lanes: int | None = None, also: str = ""
    ) -> NoReturn:
        """Stop with the error of a rule in `RULES`. `fault` continues the instruction's name.

        `lanes` are the ones to blame, and `also` is another `Site.show` that bears on it.
        """
        raise self.device.reporter.error(rule, *self._account(fault, lanes, also), hint)

    def report(
        self, rule: str, fault: str, hint: str = "", lanes: int | None = None, also: str = ""
    ) -> None:
        """As `fail`, but return if checks are off or the rule is allowed."""
        reporter = self.device.reporter
        if not reporter.is_silent(rule, self.site):
            reporter.report(rule, self.site, *self._account(fault, lanes, also), hint)

    def _account(self, fault: str, lanes: int | None, also: str) -> tuple[str, list[str]]:
        parts = [self.site.show(f"in {self.who(lanes)}"), *([also] if also else [])]
        return f"{self.site.name} {fault}", parts
