"""A CUDA driver with two Hopper devices. It records what it is asked, and keeps the real rules."""

import ctypes
import itertools
import threading
from ctypes import POINTER, c_int, c_uint64
from functools import cache
from math import prod
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as cuda

OK = cuda.CUresult.CUDA_SUCCESS
NO_CONTEXT = cuda.CUresult.CUDA_ERROR_INVALID_CONTEXT
INVALID = cuda.CUresult.CUDA_ERROR_INVALID_VALUE
PRIMARY = (0x1000, 0x1001)  # The lowest bit of a context is its device.
VOID, WIDE, NARROW = ctypes.c_void_p, POINTER(c_uint64), POINTER(c_int)
_lives = itertools.count()  # No context has the id of an earlier one, even of another fake driver.


@cache
def _entry_point(name):
    """A C function that calls the newest driver's `raw_<name>`, whose annotations are its types."""

    def guarded(*arguments):
        try:
            return getattr(FakeDriver.newest, f"raw_{name}")(*arguments)
        except Exception as fault:
            FakeDriver.newest.faults.append(fault)
            return INVALID

    types = getattr(FakeDriver, f"raw_{name}").__annotations__.values()
    return ctypes.CFUNCTYPE(c_int, *types)(guarded)


class CudaArray:
    """Offers nothing but `__cuda_array_interface__`."""

    def __init__(self, address, host):
        described = host.__array_interface__
        self.address = address
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, described["data"][1]),
            **{key: described[key] for key in ("shape", "strides", "typestr")},
        }


class FakeDriver:
    def __init__(self):
        FakeDriver.newest = self
        self.capability = (9, 0)
        self.launch_status = OK
        self.parameter_sizes = ()  # How much to read through each pointer of a launch.
        self.functions, self.launches, self.encodings = [], [], []
        self.waits, self.frees = [], []  # (stream, the stream it waits for); (address, stream).
        self.capturing = set()  # The streams that are being captured.
        self.faults = []  # What went wrong in an entry point, from where nothing can be raised.
        self._events = []
        self._inactive, self._lives = set(), {context: next(_lives) for context in PRIMARY}
        self._allocations = {}
        self._thread = threading.local()

    @property
    def contexts(self):
        """This thread's stack of contexts."""
        return self._thread.__dict__.setdefault("stack", [])

    def allocate(self, array, device=0):
        """Return an address, not valid on the host, at which the device sees an array's bytes."""
        address = (1 << 60) + (len(self._allocations) << 32)
        self._allocations[address] = array, device
        return address

    def array(self, host, device=0):
        """Return an array of no known library that has a NumPy array's layout, on a device."""
        return CudaArray(self.allocate(host, device), host)

    def _find(self, address):
        base = int(address) >> 32 << 32
        array, device = self._allocations.get(base, (None, None))
        return base, array, device

    def _host_address(self, address, count):
        base, array, _ = self._find(address)
        assert self.contexts
        assert address + count <= base + array.nbytes
        return array.ctypes.data + address - base

    def cuInit(self, flags):
        return (OK,)

    def cuDriverGetVersion(self):
        return OK, 13010

    def cuGetErrorString(self, status):
        return OK, b"it went wrong"

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGet(self, ordinal):
        if ordinal >= 2:
            return cuda.CUresult.CUDA_ERROR_INVALID_DEVICE, None
        return OK, cuda.CUdevice(ordinal)

    def cuDeviceGetName(self, length, device):
        return OK, f"Card {int(device)}\0".encode().ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {
            "COMPUTE_CAPABILITY_MAJOR": self.capability[0],
            "COMPUTE_CAPABILITY_MINOR": self.capability[1],
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
            "L2_CACHE_SIZE": 50 << 20,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        self._inactive.discard(PRIMARY[int(device)])
        return OK, cuda.CUcontext(PRIMARY[int(device)])

    def cuDevicePrimaryCtxGetState(self, device):
        return OK, 0, int(PRIMARY[int(device)] not in self._inactive)

    def cuDevicePrimaryCtxReset(self, device):
        """The handle stays, but what was loaded is gone."""
        context = PRIMARY[int(device)]
        self._inactive.add(context)
        self._lives[context] = next(_lives)
        for function in self.functions:
            if function.context == context:
                function.context = None
        return (OK,)

    def cuCtxGetId(self, context):
        handle = int(context) or (self.contexts[-1] if self.contexts else 0)
        if not handle or handle in self._inactive:
            return cuda.CUresult.CUDA_ERROR_CONTEXT_IS_DESTROYED if handle else NO_CONTEXT, None
        return OK, handle + (self._lives.get(handle, 0) << 32)

    def cuStreamIsCapturing(self, stream):
        return OK, cuda.CUstreamCaptureStatus(int(stream in self.capturing))

    def cuEventCreate(self, flags):
        self._events.append(None)
        return OK, cuda.CUevent(len(self._events))

    def cuEventRecord(self, event, stream):
        self._events[int(event) - 1] = stream
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.waits.append((stream, self._events[int(event) - 1]))
        return (OK,)

    def cuEventDestroy(self, event):
        return (OK,)

    def cuMemAllocAsync(self, size, stream):
        return OK, cuda.CUdeviceptr(self.allocate(np.zeros(size, np.uint8), self.contexts[-1] & 1))

    def cuMemFreeAsync(self, address, stream):
        self.frees.append((address, stream))
        return (OK,)

    def cuCtxGetCurrent(self):
        return OK, cuda.CUcontext(self.contexts[-1] if self.contexts else 0)

    def cuCtxGetDevice(self):
        return (OK, cuda.CUdevice(self.contexts[-1] & 1)) if self.contexts else (NO_CONTEXT, None)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(int(context))
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, cuda.CUcontext(self.contexts.pop())

    def cuCtxSynchronize(self):
        return (OK if self.contexts else NO_CONTEXT,)

    def cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        if self.capturing and not getattr(self._thread, "capture_mode", 0):
            return cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, None
        self.functions.append(SimpleNamespace(image=image, context=self.contexts[-1], settings={}))
        return OK, cuda.CUmodule(len(self.functions))

    def cuModuleGetFunction(self, module, symbol):
        assert symbol + b"\0" in self.functions[int(module) - 1].image
        return OK, cuda.CUfunction(int(module))

    def cuFuncSetAttribute(self, function, attribute, value):
        name = attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        self.functions[int(function) - 1].settings[name] = value
        return (OK,)

    def _read(self, config, handle):
        function = self.functions[int(handle) - 1]
        assert self.contexts[-1:] == [function.context]
        # The bindings give only a list that was set through them. Its address follows the stream.
        first = c_uint64.from_address(config.getPtr() + 40).value
        listed = [cuda.CUlaunchAttribute(_ptr=first + 72 * at) for at in range(config.numAttrs)]
        attributes = {
            attribute.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_"): (
                attribute.value.clusterDim.x,
                attribute.value.clusterDim.y,
                attribute.value.clusterDim.z,
            )
            for attribute in listed
        }
        assert len(attributes) == config.numAttrs
        settings = function.settings
        assert config.sharedMemBytes <= settings.get("MAX_DYNAMIC_SHARED_SIZE_BYTES", 48 * 1024)
        if prod(attributes.get("CLUSTER_DIMENSION", ())) > 8:
            assert settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"]
        return SimpleNamespace(
            function=function,
            device=function.context & 1,
            grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
            block=(config.blockDimX, config.blockDimY, config.blockDimZ),
            shared_bytes=config.sharedMemBytes,
            stream=int(config.hStream),
            attributes=attributes,
        )

    def raw_cuLaunchKernelEx(self, config: VOID, function: VOID, parameters: VOID, extra: VOID):
        assert not extra
        launch = self._read(cuda.CUlaunchConfig(_ptr=config), function)
        pointers = (VOID * len(self.parameter_sizes)).from_address(parameters or 0)
        launch.arguments = list(map(ctypes.string_at, pointers, self.parameter_sizes))
        self.launches.append(launch)
        return self.launch_status

    def raw_cuCtxGetId(self, context: VOID, number: POINTER(c_uint64)):
        status, found = self.cuCtxGetId(context or 0)
        number[0] = found or 0
        return status

    def raw_cuThreadExchangeStreamCaptureMode(self, mode: POINTER(c_int)):
        mode[0], self._thread.capture_mode = getattr(self._thread, "capture_mode", 0), mode[0]
        return OK

    def cuOccupancyMaxActiveClusters(self, function, config):
        launch = self._read(config, function)
        size = prod(launch.attributes["CLUSTER_DIMENSION"])
        assert launch.grid[0] % size == 0
        blocks_on_an_sm = 228 * 1024 // (launch.shared_bytes + 1024)
        return OK, sum(sms * blocks_on_an_sm // size for sms in (16,) * 6 + (18,) * 2)

    def _encode(self, result, arguments):
        """An encoding is the address, and then the count of encodings so far in every byte."""
        if not self.contexts:
            return NO_CONTEXT
        assert result % 64 == 0
        self.encodings.append(arguments)
        ctypes.memset(result, len(self.encodings) % 256, 128)
        return self.raw_cuTensorMapReplaceAddress(result, arguments[2])

    def raw_cuTensorMapEncodeTiled(
        self, result: VOID, kind: c_int, rank: c_int, address: c_uint64, dims: WIDE, strides: WIDE,
        box: NARROW, steps: NARROW, interleave: c_int, swizzle: c_int, l2: c_int, fill: c_int,
    ):  # fmt: skip
        assert strides
        sizes = dims[:rank], strides[: rank - 1], box[:rank], steps[:rank]
        return self._encode(result, [kind, rank, address, *sizes, interleave, swizzle, l2, fill])

    def raw_cuTensorMapEncodeIm2col(
        self, result: VOID, kind: c_int, rank: c_int, address: c_uint64, dims: WIDE, strides: WIDE,
        lower: NARROW, upper: NARROW, channels: c_int, pixels: c_int, steps: NARROW,
        interleave: c_int, swizzle: c_int, l2: c_int, fill: c_int,
    ):  # fmt: skip
        sizes = dims[:rank], strides[: rank - 1], lower[: rank - 2], upper[: rank - 2]
        rest = channels, pixels, steps[:rank], interleave, swizzle, l2, fill
        return self._encode(result, [kind, rank, address, *sizes, *rest])

    def raw_cuTensorMapReplaceAddress(self, result: VOID, address: c_uint64):
        if not self.contexts:
            return NO_CONTEXT
        c_uint64.from_address(result).value = address
        return OK

    def cuGetProcAddress(self, name, version, flags):
        return OK, ctypes.cast(_entry_point(name.decode()), VOID).value, 0

    def raw_cuPointerGetAttribute(self, value: POINTER(c_int), attribute: c_int, address: c_uint64):
        _, array, device = self._find(address)
        if array is None:
            return INVALID
        value[0] = device if cuda.CUpointer_attribute(attribute).name.endswith("ORDINAL") else 2
        return OK

    def cuMemGetAddressRange(self, address):
        base, array, _ = self._find(address)
        return OK, cuda.CUdeviceptr(base), array.nbytes

    def cuMemcpyDtoH(self, host, device, count):
        ctypes.memmove(host, self._host_address(device, count), count)
        return (OK,)

    def cuMemcpyHtoD(self, device, host, count):
        ctypes.memmove(self._host_address(device, count), host, count)
        return (OK,)
