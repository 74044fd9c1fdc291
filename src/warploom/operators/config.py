"""Options that hold for the whole process."""

from __future__ import annotations

from typing import ClassVar, Self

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
