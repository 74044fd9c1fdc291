"""The names in `cute.typing` that serve only as annotations."""

from typing import TypeAlias

from ..frontend.numeric import Integer, NumericMeta

Int: TypeAlias = int | Integer

__all__ = ["Int", "NumericMeta"]
