"""`QuantizedTensor`, and the calls that make one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ...operators import ScaledOperand
from .. import functional
from ..arguments import FLOATS, has_dtensor
from ..ops.quantized import narrow_operand
from . import checkpoints, gemms, stored
from .checkpoints import Layer
from .formats import (
    MX_GROUP_SIZE,
    TENSORS,
    Parts,
    as_plain,
    check_format,
    for_kernels,
    values,
)
from .rounding import rounded
from .stored import Stored
from .weight import QuantizedWeight

aten = torch.ops.aten


def quantize(
    weight: Tensor, format: str, *, group_size: int | None = None, zero_point: bool = False
) -> QuantizedTensor:
    """Return a weight, (N, K) or (experts, N, K), rounded to "int4", "int8", "fp8" or "mxfp4".

    Each run of `group_size` values along K, which is 32, 64 or 128, has a scale. By default each
    output channel has one, and MXFP4 has its groups of 32. With `zero_point`, a group of integers
    spans its own range, which need not be symmetric. The result has the weight's device and dtype.
    """
    if not isinstance(weight, Tensor) or weight.dtype not in FLOATS:
        given = weight.dtype if isinstance(weight, Tensor) else type(weight).__name__
        raise TypeError(f"the weight must be a tensor of bfloat16, float16 or float32, not {given}")
    if isinstance(weight, QuantizedTensor) or has_dtensor(weight):
        raise TypeError(f"the weight must be an ordinary tensor, not a {type(weight).__name__}")
    group_size = checked_group_size(format, group_size, zero_point)
    if weight.dim() not in (2, 3) or not weight.numel():
        raise ValueError(
            f"the weight must be (N, K) or (experts, N, K) and not empty, not {tuple(weight.shape)}"
        )
    weight = weight.detach()
    if not (weight.is_meta or torch.stack(weight.aminmax()).isfinite().all()):
        raise ValueError("the weight holds an infinity or a NaN, which no scale can stand for")
    return from_stored(Stored(rounded(weight, format, group_size, zero_point), weight.dtype))


def checked_group_size(format: str, group_size: int | None, zero_point: bool) -> int | None:
    """Check the options of `quantize`, and return the size of the groups."""
    if not isinstance(zero_point, bool):
        raise TypeError(f"`zero_point` must be True or False, not {type(zero_point).__name__}")
    group_size = MX_GROUP_SIZE if format == "mxfp4" and group_size is None else group_size
    check_format(format, group_size, zero_point)
    return group_size


class QuantizedTensor(QuantizedWeight):
    """A weight of 4 or 8 bits, made by `quantize` or `from_state_dict`.

    It has the shape, device and dtype of the weight that it stands for. GEMMs widen it in their
    kernel, any other operation reads its dequantised values, and none may write to it.
    """

    @property
    def format(self) -> str:
        """One of "int4", "int8", "fp8" and "mxfp4"."""
        return self._format

    @property
    def group_size(self) -> int | None:
        """How many values along K share a scale. None is all those of an output channel."""
        return self._group_size

    @property
    def nbytes(self) -> int:
        """The memory that its codes, scales and zero points take."""
        return sum(x.nbytes for x in self._parts.tensors().values())

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """Return `(code - zero_point) * scale`, computed in FP32 and rounded to `dtype`.

        That is by default the tensor's own.
        """
        weight = values(as_plain(self._parts), dtype or self.dtype)
        return weight.mT if self._is_transposed else weight

    def state_dict(self, prefix: str = "") -> dict[str, Tensor]:
        """Return its stored form: ordinary tensors, whose names begin with `prefix`."""
        own = Stored(as_plain(self._parts), self.dtype, self._is_transposed)
        return {prefix + name: x for name, x in stored.tensors_of(own).items()}

    @staticmethod
    def from_state_dict(
        state_dict: Mapping[str, Tensor], config: Any = None, *, prefix: str = ""
    ) -> QuantizedTensor:
        """Return the weight of one layer, from the tensors whose names begin with `prefix`.

        `config` is the `quantization_config` of a checkpoint of GPTQ, AWQ, compressed-tensors or
        gpt-oss. Without one, the tensors are those of `state_dict`. No value is rounded.
        """
        return read_layer(Layer(state_dict, prefix), config)

    def __repr__(self) -> str:
        grouping = "" if self._group_size is None else f", group_size={self._group_size}"
        grouping += "" if self._zero_point is None else ", zero_point=True"
        described = f"shape={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}'"
        return f"QuantizedTensor({self._format!r}{grouping}, {described})"

    def __reduce_ex__(self, protocol: object) -> Any:
        return _unpickled, (self.state_dict(), self.requires_grad, _is_parameter(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _flagged(self.detach().clone(), self.requires_grad, _is_parameter(self))

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        names = [f"_{name}" for name in self._parts.tensors()]
        return names, (self._format, self._group_size, self._is_transposed, self.dtype)

    @staticmethod
    def __tensor_unflatten__(
        tensors: Mapping[str, Tensor], context: Any, shape: Sequence[int], strides: Any
    ) -> QuantizedTensor:
        format, group_size, is_transposed, dtype = context
        own = [tensors.get(f"_{name}") for name in TENSORS]
        parts = Parts(format, group_size, shape[-2 if is_transposed else -1], *own)
        return QuantizedTensor(parts, dtype, is_transposed)

    def _transposed(self) -> QuantizedTensor:
        return QuantizedTensor(self._parts, self.dtype, not self._is_transposed)

    def _mixed_input(self, dtype: str) -> ScaledOperand | None:
        """Return, for `warmup`, the B that activations of `dtype` meet; None if it is widened."""
        parts = self._parts
        if self._is_transposed or not gemms.is_mixed_input(getattr(torch, dtype), parts):
            return None
        if self.is_meta:  # An operand needs an address. This memory is never touched.
            parts = parts.map(lambda x: torch.empty_like(x, device="cpu"))
        return narrow_operand(parts)

    def _stable_hash_for_caching(self) -> str:
        """What the cache of `torch.compile` knows it by."""
        layouts = [(x.shape, x.stride(), x.dtype) for x in (self, *self._parts.tensors().values())]
        return repr((self._kind, layouts, self.device, self.requires_grad))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear:
            return _linear(*args, **kwargs or {})
        if not kwargs and func in gemms.FUNCTIONS:
            return gemms.FUNCTIONS[func](*args)
        with torch._C.DisableTorchFunctionSubclass():
            return _FUNCTIONS.get(func, func)(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A view is an inference tensor only if its base is one.
        keeps_version = func.is_view and torch.is_inference_mode_enabled()
        keeps_version = keeps_version and not args[0].is_inference()
        with torch.inference_mode(False) if keeps_version else nullcontext():
            for way in (_OPS.get(func), func.decompose):
                if way and (result := way(*args, **kwargs or {})) is not NotImplemented:
                    return result
            return _on_values(func, args, kwargs or {})


def from_stored(own: Stored) -> QuantizedTensor:
    """Return a weight that has a copy of some plain parts."""
    return QuantizedTensor(for_kernels(own.parts), own.dtype, own.is_transposed)


def read_layer(layer: Layer, config: Any) -> QuantizedTensor:
    """Return a layer's weight. One of a checkpoint has the type of its scales, or else BF16."""
    if config is None:
        return from_stored(stored.read(layer))
    config = checkpoints.as_dict(config)
    parts = checkpoints.method_of(config).read(layer, config)
    dtype = torch.float16 if parts.scale.dtype == torch.float16 else torch.bfloat16
    return from_stored(Stored(parts, dtype))


def _is_parameter(x: Tensor) -> bool:
    return isinstance(x, torch.nn.Parameter)


def _flagged(x: Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
    return torch.nn.Parameter(x, requires_grad) if is_parameter else x.requires_grad_(requires_grad)


def _unpickled(state_dict: Mapping[str, Tensor], *flags: bool) -> Tensor:
    return _flagged(QuantizedTensor.from_state_dict(state_dict), *flags)


torch.serialization.add_safe_globals([_unpickled])


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(input, weight, bias)


def _unwritable(operation: object) -> RuntimeError:
    return RuntimeError(
        f"{operation} would write to a quantised weight; change what `dequantize()` returns, and "
        "quantise that"
    )


def _set_item(target: Tensor, index: Any, value: Any) -> None:
    if isinstance(target, QuantizedTensor):
        raise _unwritable("an assignment")
    target[index] = value


def _set_data(target: Tensor, source: Tensor) -> None:
    if not (isinstance(target, QuantizedTensor) and isinstance(source, QuantizedTensor)):
        raise TypeError("`data` can't turn a tensor into a quantised one or back; replace it whole")
    target.data = source
    QuantizedTensor.__init__(target, source._parts, source.dtype, source._is_transposed)


def _share_memory(x: QuantizedTensor) -> Tensor:
    for part in x._parts.tensors().values():
        part.share_memory_()
    return x


def _refuse_address(error: type[Exception], *_: Any, **__: Any) -> None:
    """Torch would hand another library a null address."""
    raise error("a quantised weight has no values in memory; pass what `dequantize()` returns")


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    Tensor.T.__get__: lambda x: x._transposed() if x.dim() == 2 and not x.requires_grad else x.T,
    Tensor.mT.__get__: lambda x: x.mT if x.requires_grad else x._transposed(),
    Tensor.__setitem__: _set_item,
    Tensor.data.__set__: _set_data,
    Tensor.share_memory_: _share_memory,
    Tensor.is_shared: lambda x: x._codes.is_shared(),
    Tensor.__dlpack__: partial(_refuse_address, BufferError),
    Tensor.__cuda_array_interface__.__get__: partial(_refuse_address, AttributeError),
    # So that `Module.double` replaces the parameter, and doesn't set its `data`.
    torch._has_compatible_shallow_copy_type: lambda *_: False,
}


def _on_values(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    for at, argument in enumerate(op._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = args[at] if at < len(args) else kwargs.get(argument.name)
            targets = given if isinstance(given, list) else [given]
            if any(isinstance(x, QuantizedTensor) for x in targets):
                raise _unwritable(op)
    args, kwargs = tree_map_only(QuantizedTensor, QuantizedTensor.dequantize, (args, kwargs))
    return op(*args, **kwargs)


def _like(x: QuantizedTensor, parts: Parts) -> QuantizedTensor:
    return QuantizedTensor(parts, x.dtype, x._is_transposed)


def _copied(
    op: Any, x: QuantizedTensor, dtype: Any = None, memory_format: Any = None, **options: Any
) -> Any:
    """Another dtype is only another type to widen to, so the scales keep their values."""
    keeps_layout = memory_format in (None, torch.preserve_format) or x.is_contiguous()
    if (dtype or x.dtype) not in FLOATS or not keeps_layout:
        return NotImplemented
    parts = x._parts
    is_cast = dtype not in (None, x.dtype) and options.get("device") in (None, x.device)
    if not (is_cast and op is aten._to_copy.default):  # Autocast must not copy the codes.
        parts = parts.map(partial(op, **options))
    return QuantizedTensor(parts, dtype or x.dtype, x._is_transposed)


def _copy_into(target: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    if not (isinstance(target, QuantizedTensor) and isinstance(source, QuantizedTensor)):
        return NotImplemented
    pairs = list(zip(*[x._parts.tensors().values() for x in (target, source)]))
    if target._kind != source._kind or any(
        (x.shape, x.dtype) != (y.shape, y.dtype) for x, y in pairs
    ):
        raise RuntimeError(
            f"{source} can't be copied into {target}: they must have the same format, groups, "
            "zero points, activation order and type of scales. `load_quantized` replaces weights"
        )
    for own, new in pairs:
        own.copy_(new, non_blocking)
    return target


def _transposed(x: QuantizedTensor, first: int = 0, second: int = 1) -> Any:
    if {first % x.dim(), second % x.dim()} != {x.dim() - 2, x.dim() - 1}:
        return NotImplemented
    return x._transposed()


def _permuted(x: QuantizedTensor, modes: Sequence[int]) -> Any:
    is_transpose = [mode % x.dim() for mode in modes] in ([1, 0], [0, 2, 1])
    return _transposed(x, -2, -1) if is_transpose else NotImplemented


def _experts(op: Any, x: QuantizedTensor, dim: int = 0, *index: Any) -> Any:
    if x.dim() != 3 or dim % 3:
        return NotImplemented
    parts = x._parts._replace(order=None).map(lambda part: op(part, 0, *index))
    return _like(x, parts._replace(order=x._order))


def _joined(op: Any, weights: Sequence[Tensor], dim: int = 0) -> Any:
    """Stack matrices as experts, or join experts or output channels."""
    first, is_stack = weights[0], op is aten.stack.default
    rank = first.dim() + 1 if is_stack else first.dim()
    are_quantized = all(isinstance(x, QuantizedTensor) for x in weights)
    if not are_quantized or rank > 3 or first._is_transposed:
        return NotImplemented
    if dim % rank > (0 if is_stack else rank - 2):
        return NotImplemented
    for x in weights:
        is_alike = len({(y._kind, y.dtype, y._scale.dtype) for y in (x, first)}) == 1
        if not is_alike or (x._order is not None and not torch.equal(x._order, first._order)):
            raise ValueError(
                f"{x} can't be joined with {first}: they must have the same format, groups, "
                "columns, zero points, activation order and types"
            )
    parts = [as_plain(x._parts)._replace(order=None) for x in weights]
    joined = {
        name: op([x.tensors()[name] for x in parts], dim % rank) for name in parts[0].tensors()
    }
    return from_stored(Stored(parts[0]._replace(order=first._order, **joined), first.dtype))


_OPS: dict[Any, Callable[..., Any]] = {
    **gemms.OPS,
    **dict.fromkeys([aten.detach.default, aten.alias.default], lambda x: _like(x, x._parts)),
    **{
        op: partial(_copied, op)
        for op in (aten._to_copy.default, aten.clone.default, aten.empty_like.default)
    },
    aten.copy_.default: _copy_into,
    aten.t.default: _transposed,
    aten.transpose.int: _transposed,
    aten.permute.default: _permuted,
    **{op: partial(_experts, op) for op in (aten.select.int, aten.slice.Tensor)},
    **{op: partial(_joined, op) for op in (aten.cat.default, aten.stack.default)},
}
