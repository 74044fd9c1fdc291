"""Gives a module quantised weights, from its own or from a checkpoint, all or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from ..arguments import FLOATS
from . import checkpoints
from .checkpoints import Layer
from .formats import TENSORS
from .stored import HEADER
from .tensor import QuantizedTensor, checked_group_size, quantize, read_layer

_NAMES_SHOWN = 5


def quantize_linears(
    module: Module,
    format: str,
    *,
    group_size: int | None = None,
    zero_point: bool = False,
    filter: Callable[[str, Linear], bool] | None = None,
) -> list[str]:
    """`quantize` the weight of each `Linear` in a module, and return those weights' names.

    `filter(name, layer)` chooses among the layers. A weight that is quantised already is left as it
    is, and so is one that is tied to anything but chosen layers, such as an embedding. Biases keep
    their values. After an error, nothing has changed.
    """
    _check_module(module)
    chosen = []
    for name, layer in module.named_modules(remove_duplicate=False):
        if isinstance(layer, Linear) and (filter is None or filter(name, layer)):
            chosen.append(_joined(name, "weight"))
    parameters, wanted = _parameters(module), set(chosen)
    kept = {id(x) for name, x in parameters.items() if name not in wanted or _is_quantized(x)}
    names = [name for name in chosen if id(parameters.get(name)) not in kept]
    return quantize_parameters(module, names, format, group_size=group_size, zero_point=zero_point)


def quantize_parameters(
    module: Module,
    names: Collection[str],
    format: str,
    *,
    group_size: int | None = None,
    zero_point: bool = False,
) -> list[str]:
    """`quantize` a module's parameters of some names, such as its stacks of experts.

    It returns their names, with those of any that are tied to them. After an error, nothing has
    changed.
    """
    _check_module(module)
    checked_group_size(format, group_size, zero_point)
    if isinstance(names, str):
        raise TypeError(f"`names` must be a list of names, such as [{names!r}]")
    parameters, new = _parameters(module), {}
    for name in names:
        if name not in parameters or torch.nn.parameter.is_lazy(parameters[name]):
            raise ValueError(f"`{name}` is not a parameter that holds the module's values")
        if id(old := parameters[name]) not in new:
            try:
                weight = quantize(old, format, group_size=group_size, zero_point=zero_point)
            except (TypeError, ValueError) as error:
                raise type(error)(f"`{name}`: {error}") from None
            new[id(old)] = Parameter(weight, requires_grad=False)
    replaced = {name: new[id(x)] for name, x in parameters.items() if id(x) in new}
    _assign(module, replaced)
    return list(replaced)


def load_quantized(
    module: Module, state_dict: Mapping[str, Tensor], config: Any = None, *, strict: bool = True
) -> list[str]:
    """Load a quantised checkpoint into a module, and return the names of its quantised weights.

    `config` is the `quantization_config` of a checkpoint of GPTQ, AWQ, compressed-tensors or
    gpt-oss. Without one, it is the `state_dict` of a module that warploom quantised. Each tensor
    takes the dtype of the one that it replaces, and its device unless that is "meta". With
    `strict`, a name that only one of the two has is an error. After an error, nothing has changed.
    """
    _check_module(module)
    targets = _parameters(module) | _stored_buffers(module)
    weights, used = _quantized_weights(module, targets, state_dict, config)
    others = {name: x for name, x in state_dict.items() if name not in used}
    given = {name: x for name, x in (others | weights).items() if name in targets}
    for name, x in given.items():
        if not isinstance(x, Tensor) or x.shape != targets[name].shape:
            found = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"`{name}` must have shape {tuple(targets[name].shape)}, not {found}")
        if targets[name].is_floating_point() and name not in weights and x.element_size() == 1:
            raise ValueError(f"`{name}` holds {x.dtype}, and the checkpoint has no scales for it")
    ties = defaultdict(list)
    for name, target in targets.items():
        ties[id(target)].append(name)
    if strict:
        missing = [names[0] for names in ties.values() if not given.keys() & set(names)]
        _refuse_names("lacks", missing)
        _refuse_names("has tensors that the module lacks:", [x for x in others if x not in targets])

    new = {}
    for names in ties.values():
        shared = None  # A checkpoint may leave out a tied tensor, or repeat it.
        for name in sorted(names, key=lambda name: name not in given):
            if name in given and (shared is None or not _are_equal(given[name], given[shared])):
                shared, new[name] = name, _in_place_of(targets[name], given[name], name)
            elif shared is not None:
                new[name] = new[shared]
    _assign(module, new)
    return [name for name, x in new.items() if _is_quantized(x)]


def _quantized_weights(
    module: Module, targets: Mapping[str, Tensor], state_dict: Mapping[str, Tensor], config: Any
) -> tuple[dict[str, Tensor], set[str]]:
    """Return the checkpoint's quantised weights by parameter, and the keys that it has no more."""
    marks: tuple[str, ...] = (HEADER,)
    unused: tuple[str, ...] = ()
    if config is not None:
        config = checkpoints.as_dict(config)
        _, marks, unused = checkpoints.method_of(config)
    weights, used = {}, {key for key in state_dict if key.rpartition(".")[2] in unused}
    for name in targets:
        owner, _, own = name.rpartition(".")
        prefixes = [f"{name}."]
        if marks == ("blocks",):
            prefixes.append(f"{name}_")
        elif config is not None:
            prefixes = [_joined(owner, "")] if own == "weight" else []
        for prefix in prefixes:
            if any(prefix + mark in state_dict for mark in marks):
                layer = Layer(state_dict, prefix)
                weight = read_layer(layer, config)
                # Transformers joins the names of gpt-oss so, and holds its experts as (K, N).
                weights[name] = weight.mT if prefix.endswith("_") else weight
                if prefix == _joined(owner, ""):
                    used |= _unneeded_of_linear(module.get_submodule(owner), layer)
                used |= layer.read
    if not weights:
        hint = "; pass its quantization_config" if config is None else ""
        raise ValueError(f"the checkpoint has no `{marks[0]}` for any weight of the module{hint}")
    return weights, used - (targets.keys() - weights.keys())


def _unneeded_of_linear(owner: Module, layer: Layer) -> set[str]:
    """AutoGPTQ stores a bias of zeros for a layer that has none."""
    if not isinstance(owner, Linear | torch.nn.Embedding):
        raise TypeError(f"`{layer.prefix[:-1]}` must be a Linear, not a {type(owner).__name__}")
    if getattr(owner, "bias", None) is not None or "bias" not in layer:
        return set()
    if layer.get("bias", None, *FLOATS).any():
        raise layer.error("bias", "is not zero, and the module's layer has no bias")
    return {f"{layer.prefix}bias"}


def _are_equal(x: Tensor, y: Tensor) -> bool:
    first, second = [z.state_dict() if _is_quantized(z) else {"": z} for z in (x, y)]
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def _in_place_of(old: Tensor, new: Tensor, name: str) -> Tensor:
    is_quantized = _is_quantized(new)
    if is_quantized and old.dtype not in FLOATS:
        raise TypeError(f"`{name}` must be of bfloat16, float16 or float32, not {old.dtype}")
    new = new.detach().to(
        new.device if old.is_meta else old.device, old.dtype, copy=not is_quantized
    )
    if not isinstance(old, Parameter):
        return new
    return Parameter(new, old.requires_grad and not is_quantized)


def _refuse_names(cause: str, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        shown = ", ".join([f"`{name}`" for name in names[:_NAMES_SHOWN]])
        raise ValueError(f"the checkpoint {cause} {shown}{more}")


def _check_module(module: object) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"`module` must be a torch.nn.Module, not {type(module).__name__}")


def _is_quantized(x: object) -> bool:
    return isinstance(x, QuantizedTensor)


def _joined(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


def _parameters(module: Module) -> dict[str, Tensor]:
    return dict(module.named_parameters(remove_duplicate=False))


def _stored_buffers(module: Module) -> dict[str, Tensor]:
    stored = module.state_dict(keep_vars=True)
    return {name: x for name, x in module.named_buffers(remove_duplicate=False) if name in stored}


def _assign(module: Module, tensors: Mapping[str, Tensor]) -> None:
    """Put tensors in their places, and have the quantised ones saved in their stored form."""
    for name, x in tensors.items():
        owner, _, own = name.rpartition(".")
        setattr(module.get_submodule(owner), own, x)
    for owner in module.modules():
        has_hooks = _save in owner._state_dict_hooks.values()
        if not has_hooks and any(map(_is_quantized, owner.parameters(recurse=False))):
            owner.register_state_dict_post_hook(_save)
            owner.register_load_state_dict_pre_hook(_load)


def _own_quantized(module: Module, prefix: str) -> dict[str, Tensor]:
    return {prefix + name: x for name, x in module._parameters.items() if _is_quantized(x)}


def _save(module: Module, state_dict: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    for key, weight in _own_quantized(module, prefix).items():
        if state_dict.get(key, weight) is not weight:  # `keep_vars` asks for the weight itself.
            state_dict.update(state_dict.pop(key).state_dict(f"{key}."))


def _load(module: Module, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    errors = rest[-1]
    for key, weight in _own_quantized(module, prefix).items():
        own = [x for name in (HEADER, *TENSORS) if (x := f"{key}.{name}") in state_dict]
        if own:
            try:
                state_dict[key] = QuantizedTensor.from_state_dict(state_dict, prefix=f"{key}.")
            except ValueError as error:
                state_dict[key] = weight  # It stays as it is, and is not reported as missing too.
                errors.append(str(error))
            for name in own:
                del state_dict[name]
