"""The accesses that a later one could race with, indexed by the bytes that they touched."""

from __future__ import annotations

from collections.abc import Sequence

from .clocks import Agent, Completion
from .footprint import LINE_BYTES, Footprint
from .reports import Site

# How far a strong access reaches. A weak one has no scope.
WEAK, BLOCK, CLUSTER, DEVICE = range(4)
SCOPE_LEVELS = {"cta": BLOCK, "cluster": CLUSTER, "gpu": DEVICE, "sys": DEVICE, None: DEVICE}

_FIRST_LIMIT = 64


class Access:
    """One instruction's read or write of a footprint at `base`."""

    __slots__ = ("agent", "base", "footprint", "scope", "site", "time", "writes")

    is_async = False
    is_proxied = False
    signals: Sequence[tuple[int, Completion]] = ()

    def __init__(
        self,
        agent: Agent,
        time: int,
        site: Site,
        base: int,
        footprint: Footprint,
        writes: bool,
        scope: int = WEAK,
    ) -> None:
        self.agent = agent
        self.time = time
        self.site = site
        self.base = base
        self.footprint = footprint
        self.writes = writes
        self.scope = scope

    @property
    def ends(self) -> Sequence[tuple[int, int]]:
        """Masks of lanes, each with the time at which those lanes knew their part to be done."""
        return ((self.footprint.mask, self.time),)


class AsyncAccess(Access):
    """An access that goes on until its lanes wait for it, or until one of its `signals` is seen.

    A proxied one goes through the async proxy.
    """

    __slots__ = ("is_proxied", "signals", "waits")

    is_async = True
    signals: list[tuple[int, Completion]]
    waits: list[tuple[int, int]]

    @property
    def ends(self) -> Sequence[tuple[int, int]]:
        return self.waits


class _Pile(dict[object, tuple[Access, int]]):
    """Accesses that don't conflict with one another, each with its bytes of one line."""

    __slots__ = ("limit", "touched")

    def __init__(self) -> None:
        self.limit = _FIRST_LIMIT
        self.touched = 0

    def thin_out(self) -> None:
        """Of the accesses that nothing can ever be ordered after, one for each byte is enough."""
        covered: dict[tuple[bool, int], int] = {}
        for key, (access, bits) in list(self.items()):
            origin = access.agent.origin
            if origin.has_ended and not origin.has_released:
                kind = (access.writes, access.scope)
                if bits & ~covered.get(kind, 0):
                    covered[kind] = covered.get(kind, 0) | bits
                else:
                    del self[key]
        self.limit = max(2 * len(self), _FIRST_LIMIT)

    def find(self, bits: int, found: dict[Access, None], writes_only: bool, erase: bool) -> None:
        """Add the accesses that touch some bytes to `found`, and perhaps forget those bytes."""
        hits = [(key, entry) for key, entry in self.items() if entry[1] & bits]
        for key, (access, theirs) in hits:
            if access.writes or not writes_only:
                found[access] = None
            if erase:
                if rest := theirs & ~bits:
                    self[key] = access, rest
                else:
                    del self[key]
        if erase:
            self.touched &= ~bits


class History:
    """For each byte of a memory, its last weak write and the other accesses since then."""

    def __init__(self) -> None:
        self._writes: dict[int, _Pile] = {}
        self._reads: dict[int, _Pile] = {}
        self._strong: dict[int, _Pile] = {}
        self._narrowest = DEVICE

    def visit(self, access: Access, widest: int, remember: bool = True) -> dict[Access, None]:
        """Add an access, and return the earlier ones that it conflicts with.

        Strong accesses at the scope `widest` include all who can reach this memory.
        """
        found: dict[Access, None] = {}
        writes, scope = access.writes, access.scope
        replaces = writes and not scope
        others = [self._writes, self._reads] if writes else [self._writes]
        if scope:
            self._narrowest = min(self._narrowest, scope)
        if self._strong and (not scope or self._narrowest < widest):
            others.append(self._strong)
        own = self._strong if scope else self._writes if writes else self._reads
        # A warp that repeats an access makes the earlier one redundant.
        key = access if replaces else (access.agent, access.base, access.footprint, writes)
        first, offset = divmod(access.base, LINE_BYTES)
        for line, bits in access.footprint.lines(offset):
            line += first
            for piles in others:
                pile = piles.get(line)
                if pile is not None and pile.touched & bits:
                    pile.find(bits, found, not writes, replaces)
            if remember:
                pile = own.get(line)
                if pile is None:
                    pile = own[line] = _Pile()
                pile[key] = access, bits
                pile.touched |= bits
                if len(pile) > pile.limit:
                    pile.thin_out()
        return found
