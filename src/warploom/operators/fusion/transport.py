"""Wrappers that say how an epilogue's tensor should move. They are only hints."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from ...runtime import register_reader, signature


class Transport(Enum):
    """A way between global memory and registers. It is only a hint.

    Threads load and store an epilogue's own tensors directly, and D leaves as the GEMM's result
    always does.
    """

    TMA = "tma"
    SYNC_GMEM_LOAD = "sync_gmem_load"
    ASYNC_GMEM_LOAD = "async_gmem_load"
    SYNC_GMEM_STORE = "sync_gmem_store"


@dataclass(frozen=True, eq=False)
class _Transfer:
    tensor: Any
    via: Transport | str = Transport.TMA
    num_bits_per_copy: int | None = None

    _transports: ClassVar[tuple[Transport, ...]]

    def __post_init__(self) -> None:
        name, bits = type(self).__name__, self.num_bits_per_copy
        via = next((x for x in self._transports if self.via in (x, x.value)), None)
        if via is None:
            choices = ", ".join(map(str, self._transports))
            raise ValueError(f"a {name} goes via one of {choices}; not {self.via!r}")
        object.__setattr__(self, "via", via)
        if bits is not None and type(bits) is not int:
            raise TypeError(f"num_bits_per_copy must be an int, not {bits!r}")
        if bits is not None and via is Transport.TMA:
            raise ValueError(f"a {name} via Transport.TMA takes no num_bits_per_copy")
        if bits is not None and bits not in (8, 16, 32, 64, 128, 256):
            raise ValueError(f"num_bits_per_copy is a power of two from 8 to 256, not {bits!r}")


class Load(_Transfer):
    """An input tensor. `via` and `num_bits_per_copy` are checked, but are only hints."""

    _transports = (Transport.TMA, Transport.SYNC_GMEM_LOAD, Transport.ASYNC_GMEM_LOAD)


class Store(_Transfer):
    """An output tensor. `via` and `num_bits_per_copy` are checked, but are only hints."""

    _transports = (Transport.TMA, Transport.SYNC_GMEM_STORE)


def _read(transfer: _Transfer, values: list[Any], owners: list[Any]) -> tuple[Any, ...]:
    (layout,) = signature([transfer.tensor], values, owners)
    return (*layout, type(transfer)) if isinstance(layout, tuple) else (type(transfer), layout)


register_reader(_Transfer, _read)
