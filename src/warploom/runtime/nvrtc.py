"""CUDA C++ to machine code, through NVRTC and the disk cache."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import CompileError
from ..ir import Target
from . import cache
from .bindings import INSTALL_HINT, import_cuda

EMPTY_KERNEL = 'extern "C" __global__ void probe() {}'
OLDEST_NVRTC = (12, 8)
# The release that added each later compute capability, and the one that added the suffix `f`.
_ADDED_IN = {88: (13, 0), 103: (12, 9), 121: (12, 9), 110: (13, 0)}
_FAMILIES_ADDED_IN = (12, 9)
_NO_LIBRARY = f"compiling a kernel needs NVRTC's libraries; {INSTALL_HINT}"


@dataclass(frozen=True)
class CompileOptions:
    """How kernels are compiled for a GPU. None of this changes what the simulator does.

    `opt_level` and `ptxas_options` go to the assembler. `line_info` ties machine code to Python
    lines for profilers. The `keep_` options write a file for each kernel into `dump_dir`.
    """

    opt_level: int = 3
    line_info: bool = False
    ptxas_options: Sequence[str] = ()
    keep_ptx: bool = False
    keep_cubin: bool = False
    dump_dir: str | os.PathLike[str] = "."
    keep_sass: bool = False
    nvdisasm_options: Sequence[str] = ("-g", "-c")

    def __post_init__(self) -> None:
        if type(self.opt_level) is not int or not 0 <= self.opt_level <= 3:
            raise ValueError(f"opt_level must be 0, 1, 2 or 3, not {self.opt_level!r}")
        words = self.ptxas_options
        words = shlex.split(words) if isinstance(words, str) else words
        object.__setattr__(self, "ptxas_options", tuple(words))


class Binary(NamedTuple):
    """What NVRTC makes of one kernel, and what the assembler said about it."""

    cubin: bytes
    ptx: str
    log: str

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)))

    @property
    def spill_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))

    @property
    def notes(self) -> tuple[str, ...]:
        found = re.findall(r"(?:\(C\d+\) )?Potential Performance Loss.*", self.log)
        return tuple(dict.fromkeys(note.strip() for note in found))


class Rejected(Exception):
    """NVRTC or the assembler refused a program. `ptx` is empty if it didn't get that far."""

    def __init__(self, log: str, ptx: str) -> None:
        super().__init__(log)
        self.log = log
        self.ptx = ptx


class OldNvrtcError(CompileError, ImportError):
    """The NVRTC that is loaded is older than warploom, or the target, needs."""


def compile_cuda(source: str, target: Target, options: CompileOptions) -> Binary:
    """Return the machine code of a translation unit, from the disk cache if it is there."""
    require_nvrtc(target)
    flags = _flags(target, options)
    key = cache.make_key(source, str(nvrtc_version()), nvrtc_identity(), *flags)
    if parts := cache.load(key):
        cubin, ptx, log = parts
        return Binary(cubin, ptx.decode(), log.decode())
    binary = _run_nvrtc(source, flags)
    cache.store(key, [binary.cubin, binary.ptx.encode(), binary.log.encode()])
    return binary


def nvrtc_version() -> tuple[int, int]:
    """Return NVRTC's major and minor version."""
    nvrtc = _bindings()
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:  # The bindings are there, but the library is not.
        raise ImportError(_NO_LIBRARY) from error
    return major, minor


@functools.cache
def nvrtc_identity() -> str:
    """Return text that tells builds of NVRTC apart, without importing its bindings.

    NVRTC doesn't report its patch level, so the size of its library stands for that.
    """
    path = _library_path()
    if path is None:
        return "{}.{}".format(*nvrtc_version())
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(path).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value} {os.path.getsize(path)}"


def oldest_nvrtc_for(target: Target) -> tuple[int, int]:
    """Return the oldest version of NVRTC with which warploom compiles for a target."""
    needed = _ADDED_IN.get(target.capability, OLDEST_NVRTC)
    return max(needed, _FAMILIES_ADDED_IN) if target.suffix == "f" else needed


def upgrade_command(needed: tuple[int, int], major: int) -> str:
    """Return the command that installs a recent enough NVRTC, for CUDA `major` if there is one."""
    if max(needed[0], major) > 12:
        return 'pip install --upgrade "warploom[cu13]"'
    return 'pip install "nvidia-cuda-nvrtc-cu12>={}.{}"'.format(*needed)


def require_nvrtc(target: Target) -> None:
    """Raise an `OldNvrtcError` unless the NVRTC that is loaded can compile for a target."""
    found, needed = nvrtc_version(), oldest_nvrtc_for(target)
    if found >= needed:
        return
    subject = "warploom" if needed == OLDEST_NVRTC else f"compiling for {target}"
    raise OldNvrtcError(
        "{} needs NVRTC {}.{} or later, but {}.{} is loaded".format(subject, *needed, *found)
        + f", from {_library_path() or 'the system'}",
        f"run `{upgrade_command(needed, found[0])}`; if PyTorch pins the old NVRTC, "
        "install a build of PyTorch for CUDA {}.{} or later".format(*needed),
    )


def _bindings() -> Any:
    return import_cuda("bindings.nvrtc", "compiling a kernel for a GPU")


def _library_path() -> str | None:
    pathfinder = import_cuda("pathfinder", "compiling a kernel for a GPU")
    try:
        path: str | None = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except RuntimeError as error:
        raise ImportError(_NO_LIBRARY) from error
    return path


def _flags(target: Target, options: CompileOptions) -> list[str]:
    assembler = ["-v", f"-O{options.opt_level}", *options.ptxas_options]
    return [
        f"-arch={target}",
        "--minimal",
        "--diag-suppress=177,550",  # Warnings of unused results would bury an error.
        "--fmad=false",  # What is to be fused is an `fma` in the IR, which the simulator follows.
        *[f"--ptxas-options={word}" for word in assembler],
        *(["-lineinfo"] if options.line_info else []),
        # A hit in NVRTC's own cache would come without the assembler's report.
        *(["--no-cache"] if nvrtc_version() >= (12, 9) else []),
    ]


def _run_nvrtc(source: str, flags: Sequence[str]) -> Binary:
    nvrtc = _bindings()
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    if status:
        raise Rejected(status.name, "")

    def output(kind: str) -> bytes:
        failed, size = getattr(nvrtc, f"nvrtcGet{kind}Size")(program)
        if failed or not size:
            return b""
        buffer = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return bytes(buffer)

    def text(kind: str) -> str:
        return output(kind).rstrip(b"\0").decode(errors="replace")

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status:
            raise Rejected(text("ProgramLog") or status.name, text("PTX"))
        return Binary(output("CUBIN"), text("PTX"), text("ProgramLog"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
