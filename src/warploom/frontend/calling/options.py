"""The options of `cute.compile`: as a string of flags, or as classes in its brackets."""

from __future__ import annotations

import argparse
import os
import shlex
from typing import ClassVar, NamedTuple, NoReturn

from ... import environment
from ...errors import warn_ignored
from ...ir import Target
from ...runtime import CompileOptions, simulation
from ...runtime.devices import target_from_environment
from ...runtime.export.toolchain import HostTarget


class Option:
    """One flag, for `cute.compile[KeepPTX, OptLevel(2)](...)`."""

    flag: ClassVar[str]

    def __init__(self, value: object = True) -> None:
        self.value = value

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return self.flag if self.value else ""
        return shlex.quote(f"{self.flag}={self.value}")


class OptLevel(Option):
    """The assembler's level of optimisation, from 0 to 3."""

    flag = "--opt-level"


class PtxasOptions(Option):
    """Further flags for the assembler."""

    flag = "--ptxas-options"


class GPUArch(Option):
    """The architecture to compile for, such as "sm_90a", in place of the device's."""

    flag = "--gpu-arch"


class GenerateLineInfo(Option):
    """Tie the machine code to the Python source, for profilers."""

    flag = "--generate-line-info"


class KeepPTX(Option):
    """Write each kernel's PTX to a file."""

    flag = "--keep-ptx"


class KeepCUBIN(Option):
    """Write each kernel's machine code to a file."""

    flag = "--keep-cubin"


class KeepSASS(Option):
    """Write each kernel's disassembled machine code to a file. It needs `nvdisasm`."""

    flag = "--keep-sass"


class NvdisasmOptions(Option):
    """The flags for `nvdisasm`, in place of "-g -c"."""

    flag = "--nvdisasm-options"


class DumpDir(Option):
    """The folder for the files that are kept, in place of the current one."""

    flag = "--dump-dir"


class FrontendNext(Option):
    """Changes nothing: there is one front end, and it also traces task schedules."""

    flag = ""


class EnableAssertions(Option):
    """Changes nothing: assertions are always checked."""

    flag = "--enable-assertions"


class EnableTVMFFI(Option):
    """Changes nothing: a compiled function always takes torch tensors and the current stream."""

    flag = "--enable-tvm-ffi"


class Options(NamedTuple):
    """What the flags ask for. With `fmad`, a product that is only added becomes an `fma`."""

    compiler: CompileOptions = CompileOptions()
    target: Target | None = None
    fmad: bool = True
    host: HostTarget = HostTarget()
    keep_ir: bool = False
    print_ir: bool = False


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"bad options for cute.compile: {message}")


def parse_options(text: str) -> Options:
    """Return what a string of flags asks for, after what the environment does."""
    for name, instead in environment.ignored().items():
        warn_ignored(name, instead)
    # A simulation has been given its architecture.
    default_target = None if simulation() else target_from_environment()
    text = f"{environment.compile_flags()} {os.environ.get('WARPLOOM_COMPILE_OPTIONS', '')} {text}"
    if not text.strip():
        return Options(target=default_target)
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument(OptLevel.flag, type=int, choices=range(4), default=3)
    parser.add_argument(PtxasOptions.flag, default="")
    parser.add_argument(GPUArch.flag)
    parser.add_argument(DumpDir.flag, default=".")
    parser.add_argument(NvdisasmOptions.flag, default="-g -c")
    parser.add_argument("profiler", nargs="?", choices=["iket"])
    parser.add_argument("--host-target", default="")
    for option in (GenerateLineInfo, KeepPTX, KeepCUBIN, KeepSASS, EnableAssertions, EnableTVMFFI):
        parser.add_argument(option.flag, action="store_true")
    for flag in ("--keep-ir", "--print-ir"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--fmad", nargs="?", choices=("true", "false"), const="true")
    words = shlex.join(shlex.split(text))
    for flag in (PtxasOptions.flag, NvdisasmOptions.flag):  # Their values look like flags.
        words = words.replace(f"{flag} ", f"{flag}=")
    flags = parser.parse_args(shlex.split(words))
    if flags.profiler:
        warn_ignored('options="iket"', "marks and ranges emit nothing")
    compiler = CompileOptions(
        opt_level=flags.opt_level,
        line_info=flags.generate_line_info,
        ptxas_options=tuple(shlex.split(flags.ptxas_options)),
        keep_ptx=flags.keep_ptx,
        keep_cubin=flags.keep_cubin,
        keep_sass=flags.keep_sass,
        nvdisasm_options=tuple(shlex.split(flags.nvdisasm_options)),
        dump_dir=flags.dump_dir or ".",
    )
    target = Target.parse(flags.gpu_arch) if flags.gpu_arch else default_target
    host = HostTarget.parse(flags.host_target)
    return Options(compiler, target, flags.fmad != "false", host, flags.keep_ir, flags.print_ir)
