"""The ops of layers whose three GEMMs are in FP8: `fp8_linear`, `fp8_mlp` and the like.

Each tensor is quantised by one call for both GEMMs that read it, and only the copy that the
backward pass needs is saved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...kernels.fusion.program import BLOCK_COLUMNS
from ...operators import ScaleMode
from ...operators.fusion.stage import Stage
from .. import stages
from ..arguments import FLOATS, as_rows, by_rows, check_linear, has_dtensor
from ..epilogues import dtype_name
from ..library import FusedOp, Unsaved
from ..quantization.weight import QuantizedWeight
from . import mlp, moe
from .accumulation import add_scaled_product
from .gathered import Sorting
from .gemms import Scaled, is_transposed
from .layers import bare, linear_layer, one_layer, through_layers, two_layers
from .quantize_fp8 import quantized
from .routing import Combine
from .rows import ROWWISE, Operands, Rows, Uses
from .scaled import multiply_scaled

_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
_ROWS_FOR_WIDE_TILES = 256  # A quarter of that will do for each of many experts.


@dataclass(frozen=True)
class Recipe:
    """The blocks that share a scale, and the type of gradients. All else is E4M3."""

    of_activations: ScaleMode
    of_weights: ScaleMode
    gradient_type: torch.dtype


RECIPES = {
    # One scale can't follow a gradient's range, so that takes a bit more of exponent.
    "tensorwise": Recipe(ScaleMode.TensorWise, ScaleMode.TensorWise, _E5M2),
    "rowwise": Recipe(ScaleMode.RowWise, ScaleMode.RowWise, _E4M3),
    "blockwise": Recipe(ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128, _E4M3),
}


def check_recipe(name: Any) -> None:
    """Raise a ValueError unless a name is that of a recipe."""
    if not (isinstance(name, str) and name in RECIPES):
        raise ValueError(
            f'`fp8` must be "tensorwise", "rowwise", "blockwise" or None, not {name!r}'
        )


def check_operands(recipe: Any, given: Mapping[str, Any]) -> None:
    """Raise unless a recipe exists, and can take a call's arguments, which are given by name."""
    check_recipe(recipe)
    for name, value in given.items():
        if has_dtensor(value):
            raise TypeError(
                f"an FP8 recipe takes no DTensor, as `{name}` is; pass its `to_local()`"
            )
        if isinstance(value, QuantizedWeight):
            raise TypeError(f"`{name}` is quantised already, so takes no FP8 recipe")


class _Columns(NamedTuple):
    """A transposed copy, (features, rows), and the ends of any groups, which it has padded."""

    copy: Scaled
    k_offsets: Tensor | None


class _Fields(NamedTuple):
    recipe: Recipe
    dtype: torch.dtype  # Of the results.
    sorting: Sorting | None = None


class Fp8Rows(_Fields, Rows):
    """The `Rows` of any layer, with quantised operands. Quantising gathers a mixture's tokens."""

    @property
    def offsets(self) -> Tensor | None:
        return None if self.sorting is None else self.sorting.offsets

    def of_tokens(self, x: Tensor, uses: Uses, is_gradient: bool = False) -> Operands:
        tokens = None if self.sorting is None else self.sorting.tokens
        return self._quantized(x, uses, is_gradient, tokens)

    def of_rows(self, a: Tensor, uses: Uses, is_gradient: bool = False) -> Operands:
        return self._quantized(a, uses, is_gradient, None)

    def _quantized(self, x: Tensor, uses: Uses, is_gradient: bool, indices: Any) -> Operands:
        if is_gradient and torch.is_grad_enabled():
            raise RuntimeError("an FP8 recipe has no second derivative, so takes no `create_graph`")
        if not any(uses):
            return Operands(None, None)
        mode = self.recipe.of_activations
        dtype = self.recipe.gradient_type if is_gradient else _E4M3
        made = quantized(x, mode, dtype, *uses, self.offsets, indices)
        columns = _Columns(Scaled(made.q_t, made.scale_t, mode), made.k_offsets)
        return Operands(Scaled(made.q, made.scale, mode), columns)

    def of_weight(self, weight: Tensor, uses: Uses) -> Operands:
        mode = self.recipe.of_weights
        made = quantized(weight, mode, _E4M3, *uses)
        return Operands(Scaled(made.q, made.scale, mode), Scaled(made.q_t, made.scale_t, mode))

    def shape_of(self, stage: Stage, x: Tensor, b: Any) -> tuple[int, ...]:
        return (Rows() if self.sorting is None else self.sorting).shape_of(stage, x, b)

    def to_rows(self, x: Any, b: Any, stage: Stage, values: Mapping[str, Any]) -> Sequence[Tensor]:
        return multiply_scaled(x, b.mT, self.offsets, stage, values)

    def to_operand(self, x: Any, b: Any, stage: Stage, values: Mapping[str, Any]) -> Any:
        """The epilogue quantises blocks, unless the wide tiles that this takes would be slow."""
        mode, rows, columns = self.recipe.of_activations, x.values.shape[0], b.values.shape[-2]
        has_whole_blocks = not stage.is_gated or columns % (2 * BLOCK_COLUMNS) == 0
        experts = 1 if self.offsets is None else self.offsets.shape[0]
        is_large = rows >= _ROWS_FOR_WIDE_TILES * max(experts // 4, 1)
        if not (mode is ScaleMode.Blockwise1x128 and has_whole_blocks and is_large):
            return Rows.to_operand(self, x, b, stage, values)
        q, scale = self.to_rows(x, b, stage.quantized(dtype_name(_E4M3)), values)
        return Scaled(q, scale, mode)

    def to_tokens(self, a: Any, b: Any) -> Tensor:
        (result,), sorting = self.to_rows(a, b, bare(self.dtype), {}), self.sorting
        if sorting is None:
            return result
        return Combine.call(result, sorting.rows, sorting.tokens, self.dtype)

    def outer(self, x: Any, a: Any, like: Unsaved, total: Tensor | None) -> Tensor | None:
        is_turned = is_transposed(like if total is None else total)
        left, right = (a.copy, x.copy) if is_turned else (x.copy, a.copy)
        if a.k_offsets is not None:
            left, right = _by_blocks(left), _by_blocks(right)
        if total is not None:
            add_scaled_product(total.mT if is_turned else total, left, right.mT, a.k_offsets)
            return None
        (found,) = multiply_scaled(left, right.mT, a.k_offsets, bare(like.dtype), {})
        return found.mT if is_turned else found


def _by_blocks(operand: Scaled) -> Scaled:
    """Repeat scales along K. Only block scales tell the GEMM that its groups are whole K tiles."""
    mode, (rows, k) = ScaleMode.Blockwise1x128, operand.values.shape
    return Scaled(operand.values, operand.scale.expand(rows, k // mode.value[-1]), mode)


def _rows(recipe: str, x: Tensor, *weights: Tensor) -> Fp8Rows:
    """Check what all the ops take, and return their `Rows`."""
    check_recipe(recipe)
    for each in (x, *weights):
        if each.dtype not in FLOATS:
            raise TypeError(
                f"an FP8 recipe quantises float16, bfloat16 or float32, not {each.dtype}"
            )
        if each.device != x.device:
            raise ValueError(f"the tensors must be on one device, not {x.device} and {each.device}")
    return Fp8Rows(RECIPES[recipe], x.dtype)


class _Fp8Op(FusedOp):
    """Its first argument is the name of a recipe."""

    @classmethod
    def unfused(cls, *args: Any) -> Any:
        raise RuntimeError(
            "an FP8 recipe has its gradients only by autograd's reverse mode, and not in forward "
            "mode or under `torch.func`"
        )


class Fp8Linear(_Fp8Op):
    """`x @ weight.T + bias`, for matrices, in the type of `x`. There may be a `main_grad`."""

    schema = (
        "fp8_linear(str recipe, Tensor x, Tensor weight, Tensor? bias, Tensor? main_grad) -> Tensor"
    )

    @staticmethod
    def compute(recipe: str, x: Tensor, weight: Tensor, bias: Any, main_grad: Any) -> Tensor:
        check_linear(x, weight, bias)
        return linear_layer(_rows(recipe, x, weight), x, weight, bias, main_grad)

    @staticmethod
    def new_result(recipe: str, x: Tensor, weight: Tensor, bias: Any, _: Any) -> Tensor:
        check_linear(x, weight, bias)
        return x.new_empty((x.shape[0], weight.shape[0]), dtype=_rows(recipe, x, weight).dtype)

    @staticmethod
    def multiplications(recipe: str, x: Tensor, weight: Tensor, *_: Any) -> int:
        return x.numel() * weight.shape[0]  # type: ignore[no-any-return]

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        return cls.compute(*args)


class Fp8Matmul(_Fp8Op):
    """As `FusedMatmul`, for a matrix `b`. All modes of `a` but the last are its rows."""

    schema = (
        f"fp8_matmul(str recipe, Tensor a, Tensor b, Tensor? main_grad, {stages.STAGE}) -> Tensor[]"
    )

    @staticmethod
    def compute(recipe: str, a: Tensor, b: Tensor, _: Any, *packed: Any) -> list[Tensor]:
        rows, (stage, values) = _rows(recipe, a, b), _folded(a, b, *packed)
        x, weight = rows.of_tokens(as_rows(a), ROWWISE), rows.of_weight(b.T, ROWWISE)
        return _unfolded(rows.to_rows(x.rowwise, weight.rowwise, stage, values), stage, a, b)

    @staticmethod
    def new_result(recipe: str, a: Tensor, b: Tensor, _: Any, *packed: Any) -> list[Tensor]:
        _rows(recipe, a, b)
        stage, _values = _folded(a, b, *packed)
        outputs = stages.new_outputs(stage, a, Rows().shape_of(stage, as_rows(a), b), None)
        return _unfolded(list(outputs.values()), stage, a, b)

    @staticmethod
    def multiplications(recipe: str, a: Tensor, b: Tensor, *_: Any) -> int:
        return a.numel() * b.shape[1]  # type: ignore[no-any-return]

    @classmethod
    def recorded(cls, *args: Any) -> list[Tensor]:
        recipe, a, b, main_grad, *packed = args
        rows, (stage, values) = _rows(recipe, a, b), _folded(a, b, *packed)
        turned = None if main_grad is None else main_grad.T
        return _unfolded(one_layer(rows, as_rows(a), b.T, turned, stage, values), stage, a, b)


def _folded(a: Tensor, b: Tensor, *packed: Any) -> tuple[Stage, dict[str, Any]]:
    """Check a GEMM's shapes, and return its stage, with inputs for the rows of `a`."""
    if a.dim() == 0 or b.dim() != 2 or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"with an FP8 recipe, `a` must be (..., K) and `b` (K, N), not {tuple(a.shape)} and "
            f"{tuple(b.shape)}"
        )
    stage, values = stages.unpack(a.dtype, *packed)
    keeps_rows = all(dim in (None, (-1,)) for _, dim in stage.traced.reduced_modes)
    if a.dim() != 2 and not keeps_rows:
        raise ValueError(
            "with an FP8 recipe, `a` must be a matrix if the epilogue reduces some other mode than "
            "the last; flatten its leading modes"
        )
    return stage, {name: by_rows(name, value, a) for name, value in values.items()}


def _unfolded(outputs: Sequence[Tensor], stage: Stage, a: Tensor, b: Tensor) -> list[Tensor]:
    if a.dim() == 2:
        return list(outputs)
    shapes = stage.output_shapes((*a.shape[:-1], b.shape[1] // (2 if stage.is_gated else 1)))
    return [output.view(shape) for output, shape in zip(outputs, shapes)]


class Fp8Mlp(_Fp8Op):
    """`Mlp`, whose activations and result have the type of `x`."""

    schema = mlp.Mlp.schema.replace("mlp(", "fp8_mlp(str recipe, ")

    @staticmethod
    def compute(recipe: str, x: Tensor, *rest: Any) -> Tensor:
        rows, weights = _rows(recipe, x, *rest[:2]), rest[:2]
        return through_layers(rows, x, weights, *mlp.activation(x, *weights, x.dtype, *rest[5:]))

    @staticmethod
    def new_result(recipe: str, x: Tensor, *rest: Any) -> Tensor:
        _rows(recipe, x, *rest[:2])
        mlp.activation(x, *rest[:2], x.dtype, *rest[5:])
        return x.new_empty((x.shape[0], rest[1].shape[0]))

    @staticmethod
    def multiplications(recipe: str, *args: Any) -> int:
        return mlp.Mlp.multiplications(*args)

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        recipe, x, w_in, w_out, main_grad_in, main_grad_out, recompute, *packed = args
        rows, main_grads = _rows(recipe, x, w_in, w_out), (main_grad_in, main_grad_out)
        stage, values = mlp.activation(x, w_in, w_out, x.dtype, *packed)
        return two_layers(rows, x, (w_in, w_out), main_grads, stage, values, recompute)


class Fp8Moe(_Fp8Op):
    """`Moe`, whose activations and result have the type of `x`."""

    schema = moe.Moe.schema.replace("moe(", "fp8_moe(str recipe, ")

    @staticmethod
    def compute(recipe: str, *args: Any) -> Tensor:
        rows, (sorting, stage, values) = _rows(recipe, *args[:3]), moe.routed(*args)
        return through_layers(rows._replace(sorting=sorting), args[0], args[1:3], stage, values)

    @staticmethod
    def new_result(recipe: str, x: Tensor, *rest: Any) -> Tensor:
        _rows(recipe, x, *rest[:2])
        moe.activation(x, *rest)
        return x.new_empty((x.shape[0], rest[1].shape[1]))

    @staticmethod
    def multiplications(recipe: str, *args: Any) -> int:
        return moe.Moe.multiplications(*args)

    @classmethod
    def recorded(cls, *args: Any) -> Tensor:
        recipe, x, *rest = args
        rows, (sorting, stage, values) = _rows(recipe, x, *rest[:2]), moe.routed(x, *rest)
        rows = rows._replace(sorting=sorting)
        return two_layers(rows, x, rest[:2], rest[4:6], stage, values, recompute=True)
