"""XLA's C interface for custom calls (`xla/ffi/api/c_api.h`), served from Python by `ctypes`."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Generator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from operator import attrgetter
from typing import Any

import jax

_API_VERSION = 0, 1  # Later minor versions only append to the structures.
_METADATA_EXTENSION, _COMMAND_BUFFER_COMPATIBLE, _STRING_ATTRIBUTE = 1, 1, 4
_CANCELLED, _INVALID_ARGUMENT, _INTERNAL = 1, 3, 13
# The places of some functions among those of XLA_FFI_Api.
_ERROR_CREATE, _STREAM_GET, _DEVICE_ORDINAL_GET = 0, 4, 17

_Function = CFUNCTYPE(c_void_p, c_void_p)  # Each takes its arguments' address, and gives an error.


def _structure(**fields: Any) -> Any:
    """Each begins with its size, and with a list of extensions."""
    every = {"struct_size": c_size_t, "extension": c_void_p, **fields}
    return type("Structure", (ctypes.Structure,), {"_fields_": [*every.items()]})


_Version = _structure(major=c_int, minor=c_int)
_Api = _structure(version=_Version, internal=c_void_p, functions=_Function * 18)
_Buffer = _structure(dtype=c_int, data=c_uint64, rank=c_int64, dims=POINTER(c_int64))
_Buffers = _structure(size=c_int64, types=c_void_p, items=POINTER(c_uint64))
_Span = c_uint64 * 2
_Attributes = _structure(
    size=c_int64, types=POINTER(c_int), names=c_void_p, items=POINTER(POINTER(_Span))
)
_CallFrame = _structure(
    api=c_void_p, context=c_void_p, stage=c_int, args=_Buffers, rets=_Buffers, attrs=_Attributes
)
_ErrorArguments = _structure(message=c_char_p, code=c_int)
_StreamArguments = _structure(context=c_void_p, found=c_uint64)
_OrdinalArguments = _structure(context=c_void_p, found=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


class Frame:
    """One execution of a custom call. It is valid only until the handler returns."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def buffers(self) -> tuple[list[int], tuple[tuple[int, ...], ...]]:
        """Return the address and the shape of each operand, and then of each result."""
        addresses, shapes = [], []
        for listed in (self._frame.args, self._frame.rets):
            for buffer in map(_Buffer.from_address, listed.items[: listed.size]):
                addresses.append(buffer.data)
                shapes.append((*buffer.dims[: buffer.rank],))
        return addresses, tuple(shapes)

    def attribute(self, limit: int | None = None) -> bytes:
        """Return the call's one attribute, or at most `limit` of its first bytes."""
        attributes = self._frame.attrs
        if attributes.size != 1 or attributes.types[0] != _STRING_ATTRIBUTE:
            raise ValueError("the custom call must have one attribute, which is a string")
        address, size = attributes.items[0][0]
        return ctypes.string_at(address, min(size, limit or size))

    def stream(self) -> int:
        """Return the CUDA stream in which XLA wants the work."""
        return self._ask(_STREAM_GET, _StreamArguments, "stream")

    def device(self) -> int:
        """Return the ordinal of the GPU."""
        return self._ask(_DEVICE_ORDINAL_GET, _OrdinalArguments, "device")

    def _ask(self, function: int, arguments: Any, wanted: str) -> int:
        given = arguments(ctypes.sizeof(arguments), None, self._frame.context)
        if _Api.from_address(self._frame.api).functions[function](ctypes.byref(given)):
            raise RuntimeError(f"XLA gave the custom call no {wanted}")
        return int(given.found)


class Handler:
    """A function that XLA can call. Whatever `execute` raises becomes XLA's error, with its text.

    If it `is_capturable`, XLA may record its launches in a command buffer, and replay those.
    """

    def __init__(self, execute: Callable[[Frame], None], is_capturable: bool) -> None:
        self._execute = execute
        self._traits = _COMMAND_BUFFER_COMPATIBLE if is_capturable else 0
        self._api = 0
        entry = _ByThread(self._handle)
        if threading.current_thread() is threading.main_thread():
            serving = self._serve()
            next(serving)
            entry.call = serving.send
        self.pointer = _Function(entry)
        # XLA never forgets a handler, so neither may Python, even as it exits.
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(self)

    def register(self, target: str, platform: str) -> None:
        """Have it serve the custom calls of a name. The back end need not have been started."""
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(self.pointer), platform=platform)

    def _serve(self) -> Generator[int | None, int, None]:
        """Handle the main thread's calls, where Python raises a signal's exception.

        It would do that on entering a function, before any `try`, and `ctypes` would then hand XLA
        an undefined pointer. A generator is entered inside its `try`.
        """
        error = None
        while True:
            try:
                while True:
                    error = self._handle((yield error))
            except GeneratorExit:
                return
            except BaseException as raised:
                error = self._error(raised)

    def _handle(self, address: int) -> int | None:
        try:
            frame = _CallFrame.from_address(address)
            self._api = frame.api or self._api
            if not (frame.extension and self._describe(frame.extension)):
                self._execute(Frame(frame))
        except BaseException as raised:
            return self._error(raised)
        return None

    def _describe(self, address: int) -> bool:
        """Answer if XLA only asks what kind of handler this is, and return whether it did."""
        extension = _Extension.from_address(address)
        if extension.type != _METADATA_EXTENSION:
            return False
        metadata = extension.metadata[0]
        metadata.version = _Version(ctypes.sizeof(_Version), None, *_API_VERSION)
        metadata.traits = self._traits
        return True

    def _error(self, raised: BaseException) -> int:
        try:
            text = f"{type(raised).__name__}: {raised}"
        except Exception:
            text = type(raised).__name__
        if isinstance(raised, TypeError | ValueError):
            code = _INVALID_ARGUMENT
        else:
            code = _INTERNAL if isinstance(raised, Exception) else _CANCELLED
        message = text.replace("\0", "\\0").encode(errors="backslashreplace")
        given = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, message, code)
        return int(_Api.from_address(self._api).functions[_ERROR_CREATE](ctypes.byref(given)))


class _ByThread(threading.local):
    """Calls this thread's `call`, and runs no Python code on the way."""

    def __init__(self, call: Callable[[int], int | None]) -> None:
        self.call = call

    __call__: Any = property(attrgetter("call"))
