"""Options that hold for the whole process."""

from __future__ import annotations

from typing import Any, ClassVar, Self

__all__ = ["GlobalOptions"]


class GlobalOptions:
    """Every `GlobalOptions()` is the same object.

    `use_tvm_ffi` is kept, but changes nothing: there is one way to launch, and it takes torch
    tensors directly.
    """

    __slots__ = ("use_tvm_ffi",)
    _instance: ClassVar[GlobalOptions | None] = None
    use_tvm_ffi: bool

    def __new__(cls) -> Self:
        if GlobalOptions._instance is None:
            GlobalOptions._instance = super().__new__(cls)
            GlobalOptions._instance.use_tvm_ffi = True
        return GlobalOptions._instance  # type: ignore[return-value]

    def save(self) -> dict[str, Any]:
        """Return the options' values, for `restore`."""
        return {name: getattr(self, name) for name in self.__slots__}

    def restore(self, saved: dict[str, Any]) -> None:
        """Set the options to what `save` returned."""
        if unknown := saved.keys() - set(self.__slots__):
            raise ValueError(f"there is no option called {', '.join(sorted(unknown))}")
        for name, value in saved.items():
            setattr(self, name, value)
