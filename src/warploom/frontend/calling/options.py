"""The options of `cute.compile`: as a string of flags, or as classes in its brackets."""

from __future__ import annotations

import argparse
import os
import shlex
from typing import ClassVar, NamedTuple, NoReturn

from ...ir import Target
from ...runtime import CompileOptions
from ...runtime.export.toolchain import HostTarget


class Option:
    """One flag, for `cute.compile[KeepPTX, OptLevel(2)](...)`."""

    flag: ClassVar[str]

    def __init__(self, value: object = True) -> None:
        self.value = value

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return self.flag * self.value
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"bad options for cute.compile: {message}")


def parse_options(text: str) -> Options:
    """Return what a string of flags asks for, after those in `WARPLOOM_COMPILE_OPTIONS`."""
    text = f"{os.environ.get('WARPLOOM_COMPILE_OPTIONS', '')} {text}"
    if not text.strip():
        return Options()
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument(OptLevel.flag, type=int, choices=range(4), default=3)
    parser.add_argument(PtxasOptions.flag, default="")
    parser.add_argument(GPUArch.flag)
    parser.add_argument("--dump-dir")
    parser.add_argument("--host-target", default="")
    for option in (GenerateLineInfo, KeepPTX, KeepCUBIN, EnableAssertions, EnableTVMFFI):
        parser.add_argument(option.flag, action="store_true")
    parser.add_argument("--fmad", nargs="?", choices=("true", "false"), const="true")
    words = shlex.join(shlex.split(text)).replace(f"{PtxasOptions.flag} ", f"{PtxasOptions.flag}=")
    flags = parser.parse_args(shlex.split(words))
    compiler = CompileOptions(
        opt_level=flags.opt_level,
        line_info=flags.generate_line_info,
        ptxas_options=tuple(shlex.split(flags.ptxas_options)),
        keep_ptx=flags.keep_ptx,
        keep_cubin=flags.keep_cubin,
        **({"dump_dir": flags.dump_dir} if flags.dump_dir else {}),
    )
    target = flags.gpu_arch and Target.parse(flags.gpu_arch)
    return Options(compiler, target, flags.fmad != "false", HostTarget.parse(flags.host_target))
