"""The system's C compiler, and what it makes of the sources in `c/`. Each is compiled once."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...errors import WarploomError
from .. import cache as disk
from ..atomic_files import write_atomically

SOURCES = Path(__file__).with_name("c")
AARCH64 = "aarch64-unknown-linux-gnu"
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fno-lto", "-ffp-contract=off")


class ToolchainError(WarploomError, RuntimeError):
    """There is no C compiler, or it failed."""


class HostTarget(NamedTuple):
    """The CPU that an object is for. By default it is this machine's."""

    triple: str = ""
    cpu: str = ""

    @staticmethod
    def parse(text: str) -> HostTarget:
        """Read "linux-aarch64", or "llvm -mtriple=... [-mcpu=...] [-mattr=...]"."""
        if text in ("", "linux-aarch64"):
            return HostTarget(text and AARCH64)
        kind, *words = text.split() or [""]
        given = {flag: value for flag, _, value in (word.partition("=") for word in words)}
        is_known = given.keys() <= {"-mtriple", "-mcpu", "-mattr"} and all(given.values())
        if kind != "llvm" or not is_known or "-mtriple" not in given:
            raise ValueError(
                "--host-target takes linux-aarch64, or 'llvm -mtriple=<triple> [-mcpu=<cpu>] "
                f"[-mattr=<features>]', not {text!r}"
            )
        return HostTarget.of_triple(given["-mtriple"])._replace(cpu=given.get("-mcpu", ""))

    @staticmethod
    def of_triple(triple: str) -> HostTarget:
        """Return the target that a triple names."""
        if triple not in (AARCH64, "aarch64-linux-gnu"):
            raise ValueError(
                f"the only host target besides this machine is {AARCH64}, not {triple}"
            )
        return HostTarget(AARCH64)

    @property
    def machine(self) -> str:
        """The architecture, as `uname -m` names it."""
        return self.triple.partition("-")[0] or platform.machine()


def compiled(source: str, host: HostTarget, *flags: str) -> bytes:
    """Return what the compiler makes of one of the sources."""
    tuning = [f"-mcpu={host.cpu}"] if host.cpu else []
    command = [*_compiler(host), *_FLAGS, *tuning, str(SOURCES / source), *flags]
    program = os.stat(command[0])
    identity = f"{platform.machine()} {platform.libc_ver()} {program.st_size} {program.st_mtime_ns}"
    key = disk.make_key(*command, identity, *_texts(), kind="host")
    if stored := disk.load(key):
        return stored[0]
    with TemporaryDirectory() as folder:
        output = Path(folder, "output")
        done = subprocess.run([*command, "-o", output], capture_output=True, check=False)
        if done.returncode or not output.exists():
            log = done.stderr.decode(errors="replace").strip()
            raise ToolchainError(f"the C compiler failed: {shlex.join(command)}\n{log}".strip())
        made = output.read_bytes()
    disk.store(key, [made])
    return made


@cache
def _texts() -> list[str]:
    return [file.read_text() for file in sorted(SOURCES.glob("*.[ch]"))]


def _compiler(host: HostTarget) -> list[str]:
    if host.machine == platform.machine():
        variable, usual = "CC", ["cc", "gcc", "clang"]
    else:
        variable, usual = (
            "WARPLOOM_CROSS_CC",
            ["aarch64-linux-gnu-gcc", f"clang --target={AARCH64}"],
        )
    chosen = os.environ.get(variable, "").strip()
    for program, *flags in map(shlex.split, [chosen] if chosen else usual):
        if path := shutil.which(program):
            return [path, *flags]
    names = ", ".join(name.split()[0] for name in usual)
    lack = f"{variable} is {chosen!r}, which was not" if chosen else f"none of {names} was"
    raise ToolchainError(
        f"exporting needs a C compiler for {host.machine}, but {lack} found; install one, "
        f"or name it in {variable}"
    )


def runtime_folder(host: HostTarget) -> Path:
    """Return a folder whose `include` has CuteDSLRuntime.h, and whose `lib` has its library."""
    name = "libcute_dsl_runtime.so"
    library = compiled("runtime.c", host, "-shared", f"-Wl,-soname,{name}", "-ldl", "-lpthread")
    files = {
        "include/CuteDSLRuntime.h": (SOURCES / "CuteDSLRuntime.h").read_bytes(),
        f"lib/{name}": library,
        # Build scripts name it. It is empty, since each object has all the code that it needs.
        "lib/libcuda_dialect_runtime_static.a": b"!<arch>\n",
    }
    folder = disk.cache_folder().absolute() / "runtime" / disk.make_key(*host, *_texts())[:16]
    for path, contents in files.items():
        if not (folder / path).is_file() or (folder / path).read_bytes() != contents:
            write_atomically(folder / path, contents)
    return folder
