"""The fake driver as a library of C, for exported functions to link with."""

import ctypes
import subprocess
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from hashlib import sha512
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import numpy as np
from cuda.bindings import driver as cuda
from runtime.fake_driver import INVALID, NO_CONTEXT, OK

from warploom.runtime.export.files import Export
from warploom.runtime.export.toolchain import HostTarget
from warploom.runtime.plan import TYPES

_FORWARDER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
typedef uint64_t W;
int (*fake_driver)(const char *, const W *);
#define FORWARD(name) \\
  int name(W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k, W l, W m, W n, W o) { \\
    return fake_driver(#name, (W[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o}); \\
  }
void *__real_dlopen(const char *, int);
void *__wrap_dlopen(const char *name, int flags) {
  Dl_info own;
  dladdr(&fake_driver, &own);
  return __real_dlopen(strcmp(name, "libcuda.so.1") ? name : own.dli_fname, flags);
}
"""
_HOOK = ctypes.CFUNCTYPE(c_int, c_char_p, ctypes.POINTER(c_uint64))
_one_at_a_time = Lock()
LINKING = ("-Wl,--wrap=dlopen", "-ldl", "-lpthread")


def cc(*words, compiler="cc"):
    done = subprocess.run([compiler, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@cache
def _folder():
    return TemporaryDirectory()


@cache
def forwarder():
    """An object file in which each function of the driver calls `CDriver`'s."""
    path = Path(_folder().name, "forwarder.c")
    path.write_text(_FORWARDER + "".join(f"FORWARD({x})\n" for x in vars(CDriver) if x[:2] == "cu"))
    cc("-c", "-fPIC", path, "-o", path.with_suffix(".o"))
    return path.with_suffix(".o")


def _put(address, value, type=c_int):
    type.from_address(address).value = int(value)


class CDriver:
    """Each method takes the words of a C call. Its launches are recorded with Python's."""

    def __init__(self, gpu, folder):
        self.gpu, self.folder = gpu, folder
        self.images, self.settings, self.unloaded = [], {}, []
        self.sm_count = 132
        self._hook = _HOOK(self._dispatch)
        self._linked = 0
        gpu._encode = self._encode

    def link(self, *inputs):
        """Return a loaded library of some objects and sources, for which this is libcuda."""
        self._linked += 1
        path = self.folder / f"linked{self._linked}.so"
        cc("-shared", "-fPIC", "-Wl,-Bsymbolic", *inputs, forwarder(), *LINKING, "-o", path)
        library = ctypes.CDLL(str(path))
        c_void_p.in_dll(library, "fake_driver").value = ctypes.cast(self._hook, c_void_p).value
        return library

    def function(self, program):
        """Export a compiled function or an `Executable`, and return it as C has it."""
        if hasattr(program, "export_to_c"):
            program.export_to_c(self.folder, "f")
        else:
            Export(program, {}, [], HostTarget()).write_with_header(self.folder, "f", "f")
        return CFunction(self.link(self.folder / "f.o"))

    def _encode(self, result, arguments):
        """An encoding is the address and a digest of the rest, whoever asks for it and when."""
        if not self.gpu.contexts:
            return NO_CONTEXT
        assert result % 64 == 0
        self.gpu.encodings.append(arguments)
        ctypes.memmove(
            result, sha512(repr(arguments[:2] + arguments[3:]).encode()).digest() * 2, 128
        )
        return self.gpu.raw_cuTensorMapReplaceAddress(result, arguments[2])

    def _dispatch(self, name, words):
        method = getattr(self, name.decode())
        try:
            return method(*words[: method.__code__.co_argcount - 1]) or OK
        except Exception as fault:
            self.gpu.faults.append(fault)
            return INVALID

    def _raw(self, name, *words):
        method = getattr(self.gpu, f"raw_{name}")
        types = method.__annotations__.values()
        is_pointer = lambda type: issubclass(type, ctypes._Pointer)  # noqa: E731
        return method(
            *[ctypes.cast(x, t) if is_pointer(t) else t(x).value for t, x in zip(types, words)]
        )

    def cuInit(self):
        pass

    def cuDriverGetVersion(self, version):
        _put(version, self.gpu.cuDriverGetVersion()[1])

    def cuGetErrorName(self, status, name):
        self._name = ctypes.create_string_buffer(cuda.CUresult(c_int(status).value).name.encode())
        _put(name, ctypes.addressof(self._name), c_uint64)

    def cuDeviceGetCount(self, count):
        _put(count, self.gpu.cuDeviceGetCount()[1])

    def cuDeviceGetAttribute(self, value, number, device):
        attribute = cuda.CUdevice_attribute(c_int(number).value)
        is_count = attribute.name.endswith("MULTIPROCESSOR_COUNT")
        _put(value, self.sm_count if is_count else self.gpu.cuDeviceGetAttribute(attribute, 0)[1])

    def cuDevicePrimaryCtxRetain(self, context, device):
        _put(context, self.gpu.cuDevicePrimaryCtxRetain(c_int(device).value)[1], c_uint64)

    def cuDevicePrimaryCtxRelease_v2(self):
        pass

    def cuCtxGetDevice(self, device):
        status, found = self.gpu.cuCtxGetDevice()
        return status or _put(device, found)

    def cuCtxPushCurrent_v2(self, context):
        self.gpu.cuCtxPushCurrent(context)

    def cuCtxPopCurrent_v2(self):
        self.gpu.cuCtxPopCurrent()

    def cuPointerGetAttributes(self, count, attributes, values, address):
        for at in range(c_int(count).value):
            value = c_uint64.from_address(values + 8 * at).value
            attribute = c_int.from_address(attributes + 4 * at).value
            if self._raw("cuPointerGetAttribute", value, attribute, address):
                _put(value, 0)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        self._raw("cuThreadExchangeStreamCaptureMode", mode)

    def cuLibraryLoadData(self, library, image):
        # A cubin ends with one of its two tables of headers.
        start = ctypes.string_at(image, 64)
        tables, sizes = np.frombuffer(start, "u8", 2, 32), np.frombuffer(start, "u2", 4, 54)
        size = max(tables + sizes[::2].astype("u8") * sizes[1::2])
        self.images.append(ctypes.string_at(image, int(size)))
        _put(library, len(self.images), c_uint64)

    def cuLibraryGetKernel(self, kernel, library, symbol):
        assert ctypes.string_at(symbol) + b"\0" in self.images[library - 1]
        _put(kernel, library, c_uint64)

    def cuLibraryUnload(self, library):
        self.unloaded.append(library)

    def cuKernelSetAttribute(self, number, value, kernel, device):
        name = cuda.CUfunction_attribute(c_int(number).value).name.removeprefix(
            "CU_FUNC_ATTRIBUTE_"
        )
        self.settings.setdefault((kernel, c_int(device).value), {})[name] = c_int(value).value

    def cuLaunchKernelEx(self, config, kernel, parameters, extra):
        assert kernel not in self.unloaded
        with _one_at_a_time:
            _, function = self.gpu.cuModuleLoadData(self.images[kernel - 1])
        device = self.gpu.contexts[-1] & 1
        self.gpu.functions[int(function) - 1].settings = self.settings.get((kernel, device), {})
        return self._raw("cuLaunchKernelEx", config, int(function), parameters, extra)

    def cuEventRecord(self, event, stream):
        self.gpu.cuEventRecord(event, stream)

    def cuTensorMapEncodeTiled(self, a, b, c, d, e, f, g, h, i, j, k, l):
        return self._raw("cuTensorMapEncodeTiled", a, b, c, d, e, f, g, h, i, j, k, l)

    def cuTensorMapEncodeIm2col(self, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o):
        return self._raw("cuTensorMapEncodeIm2col", a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)

    def cuMemAlloc_v2(self, address, size):
        _put(address, self.gpu.allocate(np.zeros(size, np.uint8)), c_uint64)

    def cuMemcpyHtoD_v2(self, device, host, size):
        self.gpu.cuMemcpyHtoD(device, host, size)

    def cuMemcpyDtoH_v2(self, host, device, size):
        self.gpu.cuMemcpyDtoH(host, device, size)


class Refused(Exception):
    """Its arguments are the status and the message."""


class CFunction:
    """Takes NumPy scalars, and for a tensor the bytes of its struct."""

    def __init__(self, library):
        self.library, self.module = library, c_void_p()
        library.f_last_error.restype = c_char_p
        self._check(library.f_warploom_load(ctypes.byref(self.module)))

    def __call__(self, *arguments, stream=0):
        held = [np.frombuffer(x, "u1") if type(x) is bytes else np.array(x) for x in arguments]
        addresses = (c_void_p * len(held))(*[each.ctypes.data for each in held])
        self._check(self.library.f_warploom_call(self.module, addresses, c_void_p(stream)))

    def _check(self, status):
        if status:
            raise Refused(status, self.library.f_last_error().decode())


def parameter_sizes(plan):
    """The bytes of each parameter of a plan's first kernel."""
    return [TYPES[name].bytes for name in plan.kernels[0].parameters]


def taken(gpu):
    """Return all that the driver has been told of each launch so far, and forget them."""
    launches, gpu.launches[:] = gpu.launches[:], []
    return [
        vars(each) | {"function": (each.function.image, each.function.settings)}
        for each in launches
    ]
