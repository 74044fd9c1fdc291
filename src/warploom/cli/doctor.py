"""`warploom doctor`: what is installed, what is missing, and the command that mends it."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from importlib import import_module, metadata
from typing import NamedTuple

import typer

from ..ir import SM_90A
from ..ir.target import KNOWN_TARGETS, Target
from ..runtime import cache
from .cache import in_mebibytes

_Version = tuple[int, int]
_OLDEST_DRIVER = (12, 0)
_OLDEST_TORCH = (2, 7)
_UPDATE_DRIVER = "install a driver for CUDA 12 or later, from https://www.nvidia.com/drivers"


class _State(Enum):
    OK = "ok"
    ABSENT = "absent"  # warploom works without it.
    BROKEN = "BROKEN"


class _Finding(NamedTuple):
    state: _State
    subject: str
    text: str
    remedy: str = ""


def doctor() -> None:
    """Say what is installed, what is missing, and how to mend it."""
    is_broken = False
    for state, subject, text, remedy in _examine():
        print(f"{state.value:8}{subject:15}{text}", flush=True)
        if remedy:
            print(f"{'':23}-> {remedy}")
        is_broken |= state is _State.BROKEN
    raise typer.Exit(int(is_broken))


def _examine() -> Iterator[_Finding]:
    from .. import __version__

    needed = ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", "ml_dtypes"))
    python = f"Python {platform.python_version()}"
    yield _Finding(_State.OK, "warploom", f"{__version__}, on {python} with {needed}")
    driver = _driver_version()
    yield _driver(driver)
    yield (bindings := _bindings(driver))
    yield from _nvrtc(driver)
    if driver and bindings.state is _State.OK:
        yield from _gpus()
    yield _torch(driver)
    yield _cache()


def _driver_version() -> _Version | None:
    """Asks the library itself, since the answer decides which bindings to install."""
    version = ctypes.c_int()
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        library.cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _installed(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _driver(driver: _Version | None) -> _Finding:
    if driver is None:
        return _Finding(_State.ABSENT, "NVIDIA driver", "kernels run on the simulator")
    text = "supports CUDA {}.{}".format(*driver)
    if driver < _OLDEST_DRIVER:
        return _Finding(_State.BROKEN, "NVIDIA driver", f"{text} only", _UPDATE_DRIVER)
    return _Finding(_State.OK, "NVIDIA driver", text)


def _extra(driver: _Version | None) -> str:
    return f'pip install "warploom[cu{12 if driver and driver[0] < 13 else 13}]"'


def _package(subject: str, version: str | None, purpose: str, driver: _Version | None) -> _Finding:
    """Judge a part of CUDA. A driver runs those of its own major version and older ones."""
    if version is None:
        state = _State.BROKEN if driver else _State.ABSENT
        return _Finding(state, subject, f"needed {purpose}", _extra(driver))
    if driver and _major(version) > driver[0]:
        text = f"{version} is for CUDA {_major(version)}, but the driver has CUDA {driver[0]}"
        return _Finding(_State.BROKEN, subject, text, _extra(driver))
    return _Finding(_State.OK, subject, version)


def _bindings(driver: _Version | None) -> _Finding:
    return _package("cuda-bindings", _installed("cuda-bindings"), "for a GPU and for NVRTC", driver)


def _nvrtc(driver: _Version | None) -> Iterator[_Finding]:
    from ..runtime import nvrtc

    try:
        found = nvrtc.nvrtc_version()
    except ImportError:
        yield _package("NVRTC", None, "to make PTX and machine code", driver)
        return
    version = "{}.{}".format(*found)
    if found < nvrtc.OLDEST_NVRTC:
        text = "{} is too old: warploom needs {}.{} or later".format(version, *nvrtc.OLDEST_NVRTC)
        remedy = nvrtc.upgrade_command(nvrtc.OLDEST_NVRTC, found[0])
        yield _Finding(_State.BROKEN, "NVRTC", text, remedy)
        return
    try:
        nvrtc.compile_cuda(nvrtc.EMPTY_KERNEL, SM_90A, nvrtc.CompileOptions())
    except (ImportError, nvrtc.Rejected) as error:
        text = f"{version} can't compile an empty kernel: {str(error).splitlines()[0]}"
        yield _Finding(_State.BROKEN, "NVRTC", text, _extra(driver))
        return
    yield _package("NVRTC", version, "", driver)
    needs = {target: nvrtc.oldest_nvrtc_for(target) for target in KNOWN_TARGETS}
    lacking = ["{} needs {}.{}".format(target, *n) for target, n in needs.items() if n > found]
    if lacking:
        yield _Finding(_State.ABSENT, "  its targets", ", ".join(lacking))


def _gpu(ordinal: int, description: str, target: Target) -> _Finding:
    from ..runtime import nvrtc

    with suppress(ImportError):  # A missing NVRTC has a line of its own.
        found, needed = nvrtc.nvrtc_version(), nvrtc.oldest_nvrtc_for(target)
        if found < needed:
            text = "{}; needs NVRTC {}.{} or later".format(description, *needed)
            remedy = nvrtc.upgrade_command(needed, found[0])
            return _Finding(_State.BROKEN, f"GPU {ordinal}", text, remedy)
    return _Finding(_State.OK, f"GPU {ordinal}", description)


def _gpus() -> Iterator[_Finding]:
    from ..operators import TargetSm
    from ..operators.providers.cutedsl.gemm import GemmOperator
    from ..operators.providers.provider import registered_families
    from ..runtime import device_properties, devices, driver

    try:
        count = driver.call("cuDeviceGetCount")
    except (ImportError, RuntimeError) as error:
        if getattr(error, "error_name", "") != "CUDA_ERROR_NO_DEVICE":
            remedy = "run nvidia-smi to test the driver; after an update of it, restart the machine"
            yield _Finding(_State.BROKEN, "GPU", str(error), remedy)
            return
        count = 0
    if not count:
        remedy = "unset CUDA_VISIBLE_DEVICES" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
        yield _Finding(
            _State.ABSENT, "GPU", "none is visible; kernels run on the simulator", remedy
        )
    for ordinal in range(count):
        try:
            gpu = device_properties(devices.gpu_device(ordinal))
        except ValueError as error:
            yield _Finding(_State.BROKEN, f"GPU {ordinal}", str(error), "use the simulator")
            continue
        target = gpu.target
        yield _gpu(ordinal, f"{gpu.name}, {target}, {gpu.sm_count} SMs", target)
        families = [x for x in registered_families() if issubclass(x, GemmOperator)]
        families.sort(key=lambda family: -family.designed_for_min_cc)
        names = [family.__name__ for family in families if family.serves(TargetSm(str(target)))]
        yield _Finding(_State.OK, "  its kernels", ", ".join(names).replace("Operator", ""))


def _torch(driver: _Version | None) -> _Finding:
    if _installed("torch") is None:
        text = "needed for warploom.torch, and to hold the demo's data on a GPU"
        return _Finding(_State.ABSENT, "PyTorch", text, _torch_command(driver))
    try:
        torch = import_module("torch")
    except (ImportError, OSError) as error:
        return _Finding(_State.BROKEN, "PyTorch", f"fails to load: {error}", _torch_command(driver))
    cuda = torch.version.cuda
    text = f"{torch.__version__}, built {f'for CUDA {cuda}' if cuda else 'without CUDA'}"
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        oldest = "{}.{}".format(*_OLDEST_TORCH)
        text += f", is too old: warploom.torch needs {oldest} or later"
        return _Finding(_State.BROKEN, "PyTorch", text, f'pip install "torch>={oldest}"')
    if driver and (not cuda or _major(cuda) > driver[0]):
        text += ", can't use this GPU"
        return _Finding(
            _State.BROKEN if cuda else _State.ABSENT, "PyTorch", text, _torch_command(driver)
        )
    return _Finding(_State.OK, "PyTorch", text)


def _torch_command(driver: _Version | None) -> str:
    command = f"pip install {'--force-reinstall ' if _installed('torch') else ''}torch"
    if driver and driver[0] < 13:
        return f"{command}, with the index for CUDA 12 that pytorch.org/get-started gives"
    return command


def _cache() -> _Finding:
    folder = cache.cache_folder()
    try:
        limit = in_mebibytes(cache.max_bytes())
    except ValueError as error:
        return _Finding(_State.BROKEN, "cache", str(error), "correct it, or unset it")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        text = f"{folder}: {error.strerror}; every process will compile what it lacks again"
        remedy = "set WARPLOOM_CACHE_DIR to a folder that can be written"
        return _Finding(_State.ABSENT, "cache", text, remedy)
    used = in_mebibytes(sum(entry.size for entry in cache.entries()))
    return _Finding(_State.OK, "cache", f"{folder}, {used} of {limit}")
