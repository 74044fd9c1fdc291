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
    # For a bulk copy from shared memory, a hash of what it writes and where.
    contents: int | None = None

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

    __slots__ = ("contents", "is_proxied", "signals", "waits")

    is_async = True
    signals: list[tuple[int, Completion]]
    waits: list[tuple[int, int]]

    @property
    def ends(self) -> Sequence[tuple[int, int]]:
        return self.waits


class _Pile(dict[Access, int]):
    """Accesses that don't conflict with one another, each with its bytes of one line."""

    __slots__ = ("limit", "touched")

    def __init__(self) -> None:
        self.limit = _FIRST_LIMIT
        self.touched = 0

    def erase(self, bits: int, found: dict[Access, None]) -> None:
        """Forget some bytes, and add the accesses that touched them to `found`."""
        for access, theirs in list(self.items()):
            if theirs & bits:
                found[access] = None
                if rest := theirs & ~bits:
                    self[access] = rest
                else:
                    del self[access]
        self.touched &= ~bits

    def thin_out(self) -> None:
        """Drop the accesses whose races a later one would have too.

        Those are the ones that a warp has repeated, and those of clusters that have ended without
        a release, after which nothing can be ordered.
        """
        covered: dict[object, int] = {}
        for access, bits in reversed(list(self.items())):
            origin, kind = access.agent.origin, (access.writes, access.scope)
            is_lost = origin.has_ended and not origin.has_released
            key = kind if is_lost else (kind, access.agent, access.base, access.footprint)
            if bits & ~covered.get(key, 0):
                covered[key] = covered.get(key, 0) | bits
            else:
                del self[access]
        self.limit = max(2 * len(self), _FIRST_LIMIT)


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
        first, offset = divmod(access.base, LINE_BYTES)
        for line, bits in access.footprint.lines(offset):
            line += first
            for piles in others:
                pile = piles.get(line)
                if pile is None or not pile.touched & bits:
                    continue
                if replaces:
                    pile.erase(bits, found)
                    continue
                for prior, theirs in pile.items():
                    if theirs & bits and (writes or prior.writes):
                        found[prior] = None
            if remember:
                pile = own.get(line)
                if pile is None:
                    pile = own[line] = _Pile()
                pile[access] = bits
                pile.touched |= bits
                if len(pile) > pile.limit:
                    pile.thin_out()
        return found
