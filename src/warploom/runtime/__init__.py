"""Runs traced programs: tensor interop, NVRTC and its cache, tensor maps and launching.

Importing this loads neither torch nor CUDA, and the simulator needs neither.
"""

from .arrays import describe, is_array, token_reader
from .cache import cache_folder
from .driver import CudaError, device_of_address, driver_version, gpu_count
from .executable import Executable
from .exposure import expose
from .frameworks import Framework, allocate, framework_of, mark_written, register_framework
from .kernel import CompiledKernel
from .nvrtc import CompileOptions, nvrtc_version
from .places import Place, choose_place
from .properties import DeviceProperties, device_properties
from .settings import Simulation, simulate, simulate_by_default, simulation
from .streams import current_stream, is_stream, stream_handle
from .view import ArrayView

__all__ = [
    "ArrayView",
    "CompileOptions",
    "CompiledKernel",
    "CudaError",
    "DeviceProperties",
    "Executable",
    "Framework",
    "Place",
    "Simulation",
    "allocate",
    "cache_folder",
    "choose_place",
    "current_stream",
    "describe",
    "device_of_address",
    "device_properties",
    "driver_version",
    "expose",
    "framework_of",
    "gpu_count",
    "is_array",
    "is_stream",
    "mark_written",
    "nvrtc_version",
    "register_framework",
    "simulate",
    "simulate_by_default",
    "simulation",
    "stream_handle",
    "token_reader",
]  # fmt: skip
