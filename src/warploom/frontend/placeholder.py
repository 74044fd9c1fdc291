"""Text in which `?` stands for a run-time number. It can be shown, but not examined."""

from __future__ import annotations

import sys

from ..errors import CompileError
from ..locations import is_library_file


class Placeholder(str):
    """Text that refuses to be measured or looked up by the user's code, or compared with digits."""

    __slots__ = ()

    @property
    def is_open(self) -> bool:
        """Whether only a run could tell some of the text."""
        return True

    def _check_use(self) -> None:
        if not is_library_file(sys._getframe(2).f_code.co_filename):
            check_examined(self)

    def __eq__(self, other: object) -> bool:
        if self.is_open and isinstance(other, str) and self is not other:
            is_open = isinstance(other, Placeholder) and other.is_open
            if is_open or ("?" not in other and any(map(str.isdigit, other))):
                check_examined(self)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        self._check_use()
        return super().__hash__()

    def __len__(self) -> int:
        self._check_use()
        return super().__len__()

    def __bool__(self) -> bool:
        return super().__len__() > 0


def check_examined(thing: object) -> None:
    """Refuse to go by the characters of text that only a run could complete."""
    if isinstance(thing, Placeholder) and thing.is_open:
        cause = "text with a run-time number in it can only be shown"
        raise CompileError(cause, "use the number itself")
