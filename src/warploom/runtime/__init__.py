"""Runs traced programs: tensor interop, NVRTC and its cache, launch plans and launching.

Each name is imported when it is first used. Running a saved plan loads neither the compiler nor
the simulator, and the simulator needs neither torch nor CUDA.
"""

from typing import TYPE_CHECKING

from ..lazy import on_demand

if TYPE_CHECKING:
    from .arrays import describe, is_array
    from .cache import cache_folder
    from .devices import Device, choose_device
    from .driver import CudaError, device_of_address, driver_version, gpu_count
    from .executable import Executable
    from .exposure import expose
    from .frameworks import Framework, allocate, framework_of, mark_written, register_framework
    from .kernel import CompiledKernel
    from .loading import LoadedPlan, PreparedLaunch, launch_after, load_plan
    from .nvrtc import CompileOptions, nvrtc_version
    from .plan import Argument, LaunchPlan, PlanFormatError
    from .plan_cache import known_by_identity, plans, read_torch, register_reader, signature
    from .properties import DeviceProperties, device_properties
    from .settings import Simulation, simulate, simulate_by_default, simulation
    from .streams import current_stream, is_stream, stream_handle
    from .view import ArrayView
else:
    __getattr__, __dir__ = on_demand(__name__)

__all__ = [
    "Argument", "ArrayView", "CompileOptions", "CompiledKernel", "CudaError", "Device",
    "DeviceProperties", "Executable", "Framework", "LaunchPlan", "LoadedPlan", "PlanFormatError",
    "PreparedLaunch", "Simulation", "allocate", "cache_folder", "choose_device", "current_stream",
    "describe", "device_of_address", "device_properties", "driver_version", "expose",
    "framework_of", "gpu_count", "is_array", "is_stream", "known_by_identity", "launch_after",
    "load_plan", "mark_written", "nvrtc_version", "plans", "read_torch", "register_framework",
    "register_reader", "signature", "simulate", "simulate_by_default", "simulation",
    "stream_handle",
]  # fmt: skip
