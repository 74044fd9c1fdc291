"""Tensors of test data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from ..frontend.numeric import Numeric
from ..utils.tensor_helpers import is_fp8_dtype, is_packed, torch_dtype


class TensorInitType(Enum):
    """How a tensor is filled. SKIP leaves it uninitialised."""

    SKIP = "skip"
    SCALAR = "scalar"
    RANDOM = "random"
    GAUSSIAN = "gaussian"


@dataclass
class ScalarInitConfig:
    """One value everywhere."""

    value: float = 0.0

    def fill(self, tensor: Any) -> None:
        """Set every element of a torch tensor to `value`."""
        tensor.fill_(self.value)


@dataclass
class RandomInitConfig:
    """Whole numbers from `min_val` up to, but not including, `max_val`. Their sums are exact.

    Given the keywords of a `GaussianInitConfig` instead, it returns one.
    """

    min_val: int = -2
    max_val: int = 2

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_gaussian = kwargs.keys() & {"mean", "std", "scale"}
        return GaussianInitConfig(*args, **kwargs) if is_gaussian else super().__new__(cls)

    def fill(self, tensor: Any) -> None:
        """Fill a torch tensor with whole numbers from `min_val` up to, but not, `max_val`."""
        tensor.random_(int(self.min_val), int(self.max_val))


@dataclass
class GaussianInitConfig:
    """Normally distributed numbers, times `scale`."""

    mean: float = 0.0
    std: float = 1.0
    scale: float = 1.0

    def fill(self, tensor: Any) -> None:
        """Fill a torch tensor with random draws."""
        tensor.normal_(self.mean, self.std).mul_(self.scale)


InitConfig = ScalarInitConfig | RandomInitConfig | GaussianInitConfig
_CONFIGS: dict[TensorInitType, type[InitConfig]] = {
    TensorInitType.SCALAR: ScalarInitConfig,
    TensorInitType.RANDOM: RandomInitConfig,
    TensorInitType.GAUSSIAN: GaussianInitConfig,
}


def create_and_permute_torch_tensor(
    shape: Sequence[int],
    dtype: Any,
    permute_order: Sequence[int] | None = None,
    init_type: TensorInitType = TensorInitType.RANDOM,
    init_config: InitConfig | None = None,
    device: Any = None,
) -> Any:
    """Return a contiguous tensor of a PyTorch dtype, filled, with its modes then permuted.

    Without a config the defaults of `init_type` are used, moved up to 0 for an unsigned dtype.
    """
    if init_type is TensorInitType.SKIP:
        tensor = torch.empty(tuple(shape), dtype=dtype, device=device)
    else:
        kind = _CONFIGS[init_type]
        if init_config is None:
            is_unsigned = kind is RandomInitConfig and not dtype.is_signed
            init_config = RandomInitConfig(0, 4) if is_unsigned else kind()
        if not isinstance(init_config, kind):
            raise ValueError(f"{init_type} takes a {kind.__name__}, not {init_config!r}")
        # PyTorch can't fill every type, but can convert to it.
        wide = torch.float64 if dtype.itemsize == 8 or dtype == torch.int32 else torch.float32
        init_config.fill(values := torch.empty(tuple(shape), dtype=wide, device=device))
        tensor = values.to(dtype)
    return tensor if permute_order is None else tensor.permute(*permute_order)


def matrix(
    l: int,
    mode0: int,
    mode1: int,
    is_mode0_major: bool,
    cutlass_dtype: type[Numeric],
    init_type: TensorInitType = TensorInitType.RANDOM,
    init_config: InitConfig | None = None,
    device: Any = None,
) -> Any:
    """Return `l` matrices as a tensor of shape (mode0, mode1, l), in which one mode has stride 1.

    A type that PyTorch lacks, packs or has no arithmetic for, such as an 8-bit float, is held in
    float32, or in int8 if an integer.
    """
    shape = (l, mode1, mode0) if is_mode0_major else (l, mode0, mode1)
    order = (2, 1, 0) if is_mode0_major else (1, 2, 0)
    if cutlass_dtype.numpy_dtype is None or is_packed(cutlass_dtype) or is_fp8_dtype(cutlass_dtype):
        dtype = torch.float32 if cutlass_dtype.is_float else torch.int8
    else:
        dtype = torch_dtype(cutlass_dtype)
    return create_and_permute_torch_tensor(shape, dtype, order, init_type, init_config, device)
