"""The rules that the simulator checks, each with its name and its class of error."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import DeadlockError, MemoryAccessError, ProtocolError, RaceError, SimulationError


class Rule(NamedTuple):
    """A check. A `fatal` one leaves no way to go on: it is always on, and can't be allowed."""

    error: type[SimulationError]
    fatal: bool = False


RULES = {
    "data-race": Rule(RaceError),
    "async-race": Rule(RaceError),
    "proxy-fence": Rule(RaceError),
    "tensor-map-fence": Rule(RaceError),
    "grid-dependency": Rule(RaceError),
    "registers-in-flight": Rule(RaceError),
    "deadlock": Rule(DeadlockError, fatal=True),
    "endless-spin": Rule(DeadlockError, fatal=True),
    "barrier-uninitialised": Rule(ProtocolError, fatal=True),
    "barrier-unpublished": Rule(ProtocolError),
    "barrier-overwritten": Rule(ProtocolError),
    "barrier-lapped": Rule(ProtocolError),
    "too-many-arrivals": Rule(ProtocolError),
    "too-many-bytes": Rule(ProtocolError),
    "barrier-mismatch": Rule(ProtocolError),
    "partial-warp": Rule(ProtocolError),
    "inactive-lane": Rule(ProtocolError),
    "partial-warpgroup": Rule(ProtocolError, fatal=True),
    "wgmma-fence": Rule(ProtocolError),
    "register-budget": Rule(ProtocolError),
    "no-cluster": Rule(ProtocolError, fatal=True),
    "early-access": Rule(ProtocolError),
    "early-exit": Rule(ProtocolError),
    "store-in-flight": Rule(ProtocolError),
    "tensor-map": Rule(ProtocolError, fatal=True),
    "matrix-descriptor": Rule(ProtocolError),
    "instruction-descriptor": Rule(ProtocolError, fatal=True),
    "sparse-metadata": Rule(ProtocolError),
    "mma-collector": Rule(ProtocolError),
    "cta-group": Rule(ProtocolError, fatal=True),
    "tmem-allocation": Rule(ProtocolError),
    "tmem-leak": Rule(ProtocolError),
    "launch-control": Rule(ProtocolError),
    "invalid-operand": Rule(ProtocolError, fatal=True),
    "division-by-zero": Rule(ProtocolError),
    "false-assumption": Rule(ProtocolError),
    "out-of-bounds": Rule(MemoryAccessError, fatal=True),
    "misaligned": Rule(MemoryAccessError, fatal=True),
    "read-only": Rule(MemoryAccessError, fatal=True),
    "buffer-overrun": Rule(MemoryAccessError),
    "tensor-overrun": Rule(MemoryAccessError),
    "view-gap": Rule(MemoryAccessError),
    "tmem-unallocated": Rule(MemoryAccessError),
    "tmem-lanes": Rule(MemoryAccessError),
    "uninitialised": Rule(MemoryAccessError),
    "undefined-value": Rule(MemoryAccessError),
    "unsupported": Rule(SimulationError, fatal=True),
    "work-limit": Rule(SimulationError, fatal=True),
}


class SimulationWarning(UserWarning):
    """A kernel broke a rule that the options allow. The text is the error's report."""
