"""Where each kind of object keeps its state. Nothing here runs the user's code."""

from __future__ import annotations

import collections
import functools
import logging
import re
import struct
import sys
import threading
import types
import weakref
from collections.abc import Collection, Hashable
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any

import numpy as np

from ... import runtime
from ...layout.value import Value as LayoutValue
from ...runtime.arrays import is_torch_class
from ..calling.constants import splitter
from ..control.slots import MISSING, WRAPPERS, TracedFunction, class_attribute, package_of
from ..immutable import Immutable
from ..numeric import Numeric
from .libraries import is_followed

# Attributes of an array that don't depend on its elements.
METADATA = frozenset(
    """
    shape dtype ndim size strides itemsize nbytes device stride numel dim element_size data_ptr
    is_cuda is_contiguous requires_grad is_floating_point storage_offset layout get_device
    """.split()  # noqa: SIM905
)

_PLAIN = (
    type(None), bool, int, float, complex, str, bytes, range, object, type(...),
    type(NotImplemented), types.CodeType, types.GenericAlias, types.UnionType, re.Pattern,
    struct.Struct, type(threading.Lock()), type(threading.RLock()), type(sys.float_info),
    type(sys.version_info),
)  # fmt: skip
_VALUES = (Numeric, Immutable, LayoutValue, np.dtype, np.number, np.bool_, np.character)
_VALUE_MODULES = (
    "warploom.ir.", "warploom.isa.", "warploom.hw.", "warploom.frontend.", "warploom.runtime.",
    "typing", "ml_dtypes", "fractions", "decimal", "datetime", "jaxlib", "cuda.bindings",
)  # fmt: skip
_TORCH_VALUES = frozenset(
    {"dtype", "device", "layout", "memory_format", "finfo", "iinfo", "_CudaDeviceProperties"}
)
_CONTAINERS = (tuple, frozenset, list, set, dict, collections.deque, types.MappingProxyType)
_BUILTIN_CALLABLES = (
    types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType,
    types.MethodWrapperType, types.ClassMethodDescriptorType, np.ufunc, type(np.sum),
)  # fmt: skip
# Classes written in C, and the attributes that hold all their state.
PARTS = WRAPPERS | {slice: ("start", "stop", "step")}
_TRANSPARENT = (object, types.SimpleNamespace, threading.local, *_PLAIN, *_CONTAINERS, *PARTS)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
MEMO = type(functools.cache(int))


class Kind(Enum):
    """How an object is watched."""

    VALUE = auto()  # It never changes.
    MODULE = auto()
    CLASS = auto()
    FUNCTION = auto()
    DECORATED = auto()
    BUILTIN = auto()
    CONTAINER = auto()
    ARRAY = auto()
    INSTANCE = auto()  # All its state is in its attributes.
    SPECIAL = auto()  # One of a few classes, each of which has a way of its own.
    OPAQUE = auto()


@functools.lru_cache(maxsize=4096)
def _kind_of_class(cls: Any) -> Kind:
    module = str(cls.__module__)
    if issubclass(cls, type):
        return Kind.CLASS
    if issubclass(cls, types.ModuleType):
        return Kind.MODULE
    if cls is types.FunctionType:
        return Kind.FUNCTION
    if issubclass(cls, TracedFunction):
        return Kind.DECORATED
    if issubclass(cls, _BUILTIN_CALLABLES) or cls.__name__ == "cython_function_or_method":
        return Kind.BUILTIN
    if issubclass(cls, np.ndarray) or is_torch_class(cls):
        return Kind.ARRAY
    if issubclass(cls, (MEMO, weakref.ref, ContextVar, logging.Logger, logging.LoggerAdapter)):
        return Kind.SPECIAL
    if cls in _PLAIN or (module.startswith("torch") and cls.__name__ in _TORCH_VALUES):
        return Kind.VALUE
    is_value = issubclass(cls, (*_VALUES, Enum)) or module.startswith(_VALUE_MODULES)
    if is_value and not (is_followed(module) and cls.__dictoffset__):
        is_argument = class_attribute(cls, "_argument_spec") is not MISSING
        return Kind.SPECIAL if is_argument else Kind.VALUE
    if issubclass(cls, _CONTAINERS + _VIEWS):
        return Kind.CONTAINER
    if all(base in _TRANSPARENT or _is_python_class(base) for base in cls.__mro__):
        return Kind.INSTANCE
    return Kind.OPAQUE


def kind_of(value: object) -> Kind:
    """Say how an object is watched."""
    cls: Any = type(value)
    return _kind_of_class(cls)


def _is_python_class(cls: type) -> bool:
    if not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE:
        return cls.__name__ == "Generic"
    # pybind11 and its kin make classes as Python does, but their instances hold more.
    slots = sum(isinstance(member, types.MemberDescriptorType) for member in vars(cls).values())
    has_constructor_in_c = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    room = (slots + 2) * struct.calcsize("P")  # With `__dict__` and `__weakref__`.
    added = cls.__basicsize__ - (cls.__base__ or object).__basicsize__
    return added <= room and (issubclass(cls, Enum) or not has_constructor_in_c)


def is_own_class(cls: type) -> bool:
    """Whether a class is written in Python that is followed."""
    return is_followed(cls.__module__) and _is_python_class(cls)


def is_warploom_instance(value: object) -> bool:
    """Whether warploom's code, which is not followed, may read any attribute of an object."""
    return any(package_of(base.__module__) == "warploom" for base in type(value).__mro__)


def is_constant(value: Any) -> bool:
    """Whether nothing about a value can change."""
    cls: Any = type(value)
    if cls not in (list, set, dict) and (split := splitter(cls)):
        return all(map(is_constant, split(value)))
    if issubclass(cls, Enum):
        return is_constant(namespace_of(value).get("_value_"))
    if issubclass(cls, type):
        return not is_own_class(value)
    return kind_of(value) is Kind.VALUE


def namespace_of(value: Any) -> dict[str, Any]:
    """Return an object's `__dict__`, or an empty dict."""
    if issubclass(type(value), threading.local):
        return threading.local.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def views_of(container: Any) -> list[Collection[Any]]:
    """Return what shows the items of a container, now and later."""
    cls = type(container)
    for base in (collections.OrderedDict, dict, types.MappingProxyType):
        if issubclass(cls, base):
            return [base.keys(container), base.values(container)]
    return views_of(container.mapping) if cls in _VIEWS else [container]


def bytes_in(array: Any) -> int | None:
    """Return how many bytes an array or buffer has in this process's memory, if it is there."""
    if is_torch_class(type(array)):
        return array.numel() * array.element_size() if array.device.type == "cpu" else None
    if isinstance(array, np.ndarray):
        return array.nbytes
    try:
        with memoryview(array) as view:
            return view.nbytes
    except (TypeError, ValueError):
        return None


def elements_of(array: Any) -> Hashable:
    """Return what is equal only while an array or a buffer has the same shape and bits."""
    if is_torch_class(type(array)):
        flat = array.detach().resolve_conj().resolve_neg().cpu().reshape(-1)
        if flat.stride(0) != 1:
            flat = flat.new_empty(flat.shape).copy_(flat)
        bits = flat.view(sys.modules["torch"].uint8).numpy().tobytes()
        return array.dtype, array.shape, array.stride(), array.data_ptr(), bits
    if isinstance(array, np.ndarray | np.generic):
        return array.dtype, array.shape, array.strides, np.asarray(array).tobytes()
    with memoryview(array) as view:
        return view.format, view.shape, view.tobytes()


def setting_of(value: Any) -> object:
    """Return a library's setting in a form that can be compared, or MISSING."""
    if runtime.is_stream(value):
        return runtime.stream_handle(value)
    return value if is_constant(value) else MISSING
