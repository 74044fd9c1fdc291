"""What the runtime asks of a library of arrays."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from ..view import ArrayView

ALIGNMENT = 16  # No choice of a kernel depends on more of an address.


class Framework(Protocol):
    """One library's arrays. A subclass inherits the methods that have a body here."""

    def owns(self, cls: type) -> bool:
        """Whether a class is one of this library's arrays. It must not import the library."""

    def describe(self, array: Any) -> ArrayView:
        """Return the view of an array, or raise if a kernel would misread it."""

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        """Return a row-major array on the device of `like`. It is not cleared.

        It may be dropped once it has been used in `stream`, by default the current one.
        """

    def read(self, array: Any, values: list[Any], owners: list[Any]) -> Hashable:
        """Return an array's part of a signature, and append its address and its owner."""
        view = self.describe(array)
        address = view.address
        values.append(address)
        owners.append(view.owner)
        alignment = address % ALIGNMENT if address else None
        layout = view.shape, view.strides, view.dtype, view.device, view.read_only
        return type(self), layout, alignment

    def current_stream(self, device: int) -> int | None:
        """Return the stream that the library has made current, or None to leave that to others."""
        return None

    def order_before(self, array: Any, stream: int) -> None:
        """Have `stream` wait for the work that is pending on an array."""
        return None

    def mark_written(self, array: Any) -> None:
        """Tell the library that a kernel writes to an array."""
        return None
