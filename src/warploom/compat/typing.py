"""The names in `cute.typing` that serve only as annotations, or to ask what kind a type is."""

from typing import Any, Optional, Type, TypeAlias, Union  # noqa: UP035

from ..errors import CompileError
from ..frontend.numeric import Float, Integer, Numeric, NumericMeta, as_numeric

__all__ = [
    "FloatMeta", "Int", "IntegerMeta", "NumericMeta", "Optional", "Type", "Union", "as_numeric",
]  # fmt: skip

#: A Python int, or a run-time integer.
Int: TypeAlias = int | Integer


class _Kind(type):
    base: type[Numeric]

    def __instancecheck__(cls, dtype: object) -> bool:
        return isinstance(dtype, NumericMeta) and issubclass(dtype, cls.base)

    def __call__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        raise CompileError(
            f"{name} can't be defined: warploom's numeric types are PTX's, and no other is added",
            "keep the parts in a dataclass or a NamedTuple, and store them by cute.recast_tensor",
        )


class FloatMeta(NumericMeta, metaclass=_Kind):
    """The floating-point types are its instances."""

    base = Float


class IntegerMeta(NumericMeta, metaclass=_Kind):
    """The integer types are its instances."""

    base = Integer
