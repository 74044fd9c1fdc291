"""State that lies outside Python's slots. A change to it can be noticed, but not carried."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import ctypes
import functools
import gc
import io
import itertools
import operator
import random
import sys
import threading
import zlib
from collections.abc import Callable, Collection, Iterator
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

from ..calling.constants import Identities

_LARGE_BYTES = 1 << 16  # Reading more than this at each branch would slow tracing down.
_TORCH_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "dropout", "seed")


def _is_torch(cls: type, name: str) -> bool:
    base = getattr(sys.modules.get("torch"), name, None)
    return base is not None and issubclass(cls, base)


def _array(array: np.ndarray[Any, Any]) -> object:
    plain = np.ndarray.view(array, np.ndarray)
    if plain.dtype.hasobject:
        return plain.shape, plain.tobytes(), Identities(plain.flat if plain.dtype == object else ())
    return plain.shape, plain.dtype, zlib.crc32(plain.ravel("K").view(np.uint8).data)


def _tensor(tensor: Any) -> object:
    """The version counter misses writes through `.data` and NumPy, so the bytes are read too."""
    state = [tensor.requires_grad]
    with contextlib.suppress(RuntimeError):  # An inference tensor has no counter.
        state.append(tensor._version)
    torch = sys.modules["torch"]
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu:
        with contextlib.suppress(RuntimeError):  # Nor has a sparse one any storage.
            storage = tensor.untyped_storage()
            if storage.data_ptr():
                data = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
                state += [tensor.shape, storage.data_ptr(), zlib.crc32(data)]
    return tuple(state)


def _buffer(thing: Any) -> object:
    try:
        with memoryview(thing) as view:
            return view.nbytes, zlib.crc32(view if view.c_contiguous else view.tobytes())
    except (TypeError, ValueError, BufferError):
        return None


def _generator(generator: GeneratorType[Any, Any, Any]) -> object:
    frame = generator.gi_frame
    return (frame.f_lasti, Identities(frame.f_locals.values())) if frame else "finished"


def _iterator(iterator: Iterator[Any]) -> object:
    return operator.length_hint(iterator), repr(iterator)


def _itertool(iterator: Iterator[Any]) -> object:
    """These keep their place in C fields that no attribute shows, so their bytes are read.

    One that reuses the tuple it yields makes a new one while the fingerprint holds the old.
    """
    start, end = object.__basicsize__, type(iterator).__basicsize__
    fields = ctypes.string_at(id(iterator) + start, end - start)
    return fields, Identities(gc.get_referents(iterator))


def _file(file: io.IOBase) -> object:
    """What is written to a real file is a log, and can't come back as a value."""
    if file.closed:
        return "closed"
    if isinstance(file, io.StringIO | io.BytesIO):
        return file.tell(), hash(file.getvalue())
    with contextlib.suppress(OSError):
        return None if file.writable() else file.tell()
    return None


_READERS: list[tuple[Any, Callable[[Any], object]]] = [
    (set | collections.deque, Identities),
    (np.ndarray, _array),
    (np.void, lambda record: record.tobytes()),
    (threading.Event, lambda event: event.is_set()),
    (np.flatiter, operator.attrgetter("index")),
    (random.SystemRandom, lambda _: None),
    (random.Random, lambda generator: hash(generator.getstate())),
    (contextvars.ContextVar, lambda variable: Identities([variable.get(None)])),
    (GeneratorType, _generator),
    (io.IOBase, _file),
    (itertools.cycle | itertools.islice | itertools.product | itertools.permutations, _itertool),
    (itertools.combinations | itertools.combinations_with_replacement, _itertool),
    (type(itertools.tee(())[0]), _itertool),
    (Iterator, _iterator),
]


def _numpy_random(cls: type) -> Callable[[Any], object] | None:
    if not any(str(base.__module__).startswith("numpy.random") for base in cls.__mro__):
        return None
    if issubclass(cls, np.random.RandomState):
        return lambda generator: _frozen(generator.get_state(legacy=False))
    if issubclass(cls, np.random.Generator):
        return lambda generator: _frozen(generator.bit_generator.state)
    return (lambda bits: _frozen(bits.state)) if issubclass(cls, np.random.BitGenerator) else None


def _frozen(state: object) -> object:
    if isinstance(state, dict):
        return tuple(map(_frozen, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state


@functools.lru_cache(maxsize=4096)
def state_reader(cls: type) -> Callable[[Any], object] | None:
    """Return what summarises the hidden state of a class's instances, if they may have any."""
    if _is_torch(cls, "Tensor"):
        return _tensor
    if _is_torch(cls, "Generator"):
        return lambda generator: _tensor(generator.get_state())[-1]  # type: ignore[index]
    for kinds, reader in _READERS:
        if issubclass(cls, kinds):
            return reader
    modules = {str(base.__module__) for base in cls.__mro__}
    has_buffer = issubclass(cls, bytearray | memoryview) or modules & {"array", "mmap", "_ctypes"}
    return _buffer if has_buffer else _numpy_random(cls)


def fingerprint(thing: Any) -> object:
    """Summarise the hidden state of something; None if it has none."""
    cls: type = type(thing)
    reader = state_reader(cls)
    return reader(thing) if reader else None


def is_large(thing: Any) -> bool:
    """Whether `fingerprint` would take long."""
    cls: type = type(thing)
    reader = state_reader(cls)
    if reader is _tensor:
        with contextlib.suppress(RuntimeError):
            return bool(thing.is_cpu and thing.untyped_storage().nbytes() > _LARGE_BYTES)
    if reader is _buffer:
        with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(thing) as view:
            return view.nbytes > _LARGE_BYTES
    return reader is _array and thing.nbytes > _LARGE_BYTES


@functools.lru_cache(maxsize=4096)
def has_open_attributes(cls: type) -> bool:
    """Whether a class of a library that is otherwise not searched keeps settings in attributes."""
    return str(cls.__module__).startswith(
        ("torch.nn.modules.", "torch.optim.", "numpy.ma", "numpy.poly")
    )


def module_state(module: ModuleType, names: Collection[str]) -> Iterator[tuple[str, object]]:
    """Yield the global state of a library's module that code with these names may change."""
    name = module.__name__
    if name == "random":
        yield "random", module.random
    elif name == "numpy.random" or (name == "numpy" and "random" in names):
        yield "random", np.random.get_bit_generator()  # type: ignore[attr-defined]
    elif name == "torch" and any(word in used for used in names for word in _TORCH_DRAWS):
        yield "default_generator", module.default_generator
    elif name == "os" and "environ" in names:
        yield "environ", module.environ
