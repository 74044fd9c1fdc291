"""Values of the language that never change, such as pointers and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, Self

from ..errors import CompileError


class Immutable:
    """An object that is never changed after it is made, and holds nothing that is.

    Run-time control flow need not watch it. If a name holds different ones on different paths,
    they become one by `_split` and `_rejoin`.
    """

    __slots__ = ()

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        """Return what must be equal on all paths, and the parts that may differ at run time.

        A part is a number, a tuple, a layout or another `Immutable`.
        """
        return id(self), ()

    def _rejoin(self, parts: Sequence[Any]) -> Immutable:
        """Return an object like this one, with other parts."""
        return self

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        raise CompileError(
            f"NumPy's `{function.__name__}` can't take a {type(self).__name__}, "
            "whose data is there only at run time",
            "loop over its elements, or compute with tile.load(), cute.math and cute.gemm; "
            "make outputs before the call, and pass them",
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
