"""What the runtime asks of a library of arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

from ..view import ArrayView

ALIGNMENT = 16  # No choice of a kernel depends on more of an address.


#: Takes an array to allocate beside, a shape and a stream. Returns the new array and its address.
Allocator: TypeAlias = Callable[[Any, Sequence[int], int | None], tuple[Any, int]]


class Framework(Protocol):
    """One library's arrays. A subclass inherits the methods that have a body here."""

    #: Whether the work that is pending on its arrays is always in the stream that a launch gets.
    is_ordered: bool = False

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

    def allocator(self, like: Any, dtype: str) -> Allocator:
        """Return the cheapest way to `allocate` beside arrays of the type and device of `like`."""

        def allocate(like: Any, shape: Sequence[int], stream: int | None) -> tuple[Any, int]:
            array = self.allocate(like, shape, dtype, stream)
            return array, self.describe(array).address

        return allocate

    def workspace_allocator(self, like: Any) -> Allocator:
        """As `allocator`, for bytes. What it returns need be no array, but owns the memory."""
        return self.allocator(like, "uint8")

    def read(self, array: Any, values: list[Any], owners: list[Any]) -> Hashable:
        """Return an array's part of a signature, and append its address and its owner.

        It is a tuple that begins with the shape and the strides.
        """
        view = self.describe(array)
        address = view.address
        values.append(address)
        owners.append(view.owner)
        alignment = address % ALIGNMENT if address else None
        kind = id(self), view.dtype, view.read_only
        return view.shape, view.strides, kind, view.device, alignment

    def current_stream(self, device: int) -> int | None:
        """Return the stream that the library has made current, or None to leave that to others."""
        return None

    def order_before(self, array: Any, stream: int) -> None:
        """Have `stream` wait for the work that is pending on an array."""
        return None

    def mark_written(self, array: Any) -> None:
        """Tell the library that a kernel which writes to an array has just been launched."""
        return None
