"""The kinds of value that arguments accept."""

from typing import Any, TypeAlias

__all__ = ["NumericLike", "TensorLike"]

#: A torch tensor, real or fake, a NumPy array, a DLPack producer or a tensor of `cute.runtime`.
TensorLike: TypeAlias = Any
#: A type such as `warploom.Float32`, or a dtype of torch or NumPy.
NumericLike: TypeAlias = Any
