"""A traced kernel and everything that compiling it gives, each made when it is first read."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from threading import RLock

from ..codegen import CudaSource, to_cuda
from ..codegen.cuda import line_directive_path
from ..errors import CompileError, PerformanceWarning
from ..ir import Kernel, to_text
from ..locations import Location, warn_at
from .atomic_files import write_atomically
from .disassembly import disassemble
from .nvrtc import Binary, CompileOptions, Rejected, compile_cuda, nvrtc_version

_SHOWN_LOG_LINES = 12


class CompiledKernel:
    """The kernel of one launch. Reading any of it needs no GPU; machine code needs NVRTC."""

    def __init__(self, kernel: Kernel, options: CompileOptions) -> None:
        self._kernel = kernel
        self._options = options
        self._binary: Binary | None = None
        self._lock = RLock()

    def __repr__(self) -> str:
        return f"<kernel {self.name} for {self._kernel.target}>"

    @property
    def name(self) -> str:
        """The name of the Python function."""
        return self._kernel.name

    @property
    def symbol(self) -> str:
        """The kernel's name in the CUDA source and the cubin."""
        return self._source.symbol

    @property
    def ir(self) -> str:
        """A listing of the IR."""
        return to_text(self._kernel)

    @property
    def cuda(self) -> str:
        """The CUDA C++ source."""
        return self._source.text

    @property
    def ptx(self) -> str:
        """The PTX that NVRTC gave to the assembler."""
        return self.compile().ptx

    @property
    def cubin(self) -> bytes:
        """The machine code."""
        return self.compile().cubin

    @property
    def sass(self) -> str:
        """The machine code as text. It needs `nvdisasm`."""
        return disassemble(self.cubin, self._options.nvdisasm_options)

    @property
    def registers(self) -> int:
        """The registers that each thread starts with."""
        return self.compile().registers

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the kernel allocates."""
        return self._kernel.shared_bytes

    @property
    def spill_bytes(self) -> int:
        """The bytes of registers that a thread stores to local memory for lack of room."""
        return self.compile().spill_bytes

    @property
    def notes(self) -> tuple[str, ...]:
        """The assembler's reports of a "Potential Performance Loss"."""
        return self.compile().notes

    @property
    def summary(self) -> str:
        """Its threads, registers and shared memory in words. Only the registers need NVRTC."""
        kernel = self._kernel
        extents = [str(extent or "?") for extent in kernel.block]
        lines = [f"threads: {' x '.join(extents).removesuffix(' x 1').removesuffix(' x 1')}"]
        try:
            lines += [f"registers: {self.registers} a thread, {self.spill_bytes} bytes spilled"]
            lines += self.notes
        except ImportError as error:
            lines.append(f"registers: not known, since {error}")
        most = kernel.target.shared_memory_bytes
        lines.append(f"shared memory: {self.shared_bytes:,} of {most:,} bytes")
        lines += [
            f"{size:>9,} at {offset:<7,} {name}".rstrip()
            for name, offset, size in kernel.shared_buffers
        ]
        return "\n  ".join([f"kernel {self.name} for {kernel.target}", *lines])

    def compile(self) -> Binary:
        """Compile the kernel unless that has been done, and warn if it came out slow."""
        with self._lock:
            if self._binary is None:
                try:
                    self._binary = compile_cuda(self.cuda, self._kernel.target, self._options)
                except Rejected as rejection:
                    raise self._explain(rejection) from None
                self._keep(self._binary)
                self._warn(self._binary)
            return self._binary

    @cached_property
    def _source(self) -> CudaSource:
        return to_cuda(self._kernel)

    def _keep(self, binary: Binary) -> None:
        options = self._options
        # Specialisations of one function share its name.
        stem = f"{self.symbol}.{sha256(binary.cubin).hexdigest()[:8]}.{self._kernel.target}"
        for wanted, suffix, contents in (
            (options.keep_ptx, "ptx", binary.ptx.encode()),
            (options.keep_cubin, "cubin", binary.cubin),
            (options.keep_sass, "sass", self.sass.encode() if options.keep_sass else b""),
        ):
            if wanted:
                write_atomically(Path(options.dump_dir, f"{stem}.{suffix}"), contents)

    def _warn(self, binary: Binary) -> None:
        complaints = list(binary.notes)
        if binary.spill_bytes:
            complaints.append(f"{binary.spill_bytes} bytes of registers spill to local memory")
        for complaint in complaints:
            warn_at(self._kernel.location, f"kernel {self.name}: {complaint}", PerformanceWarning)

    def _explain(self, rejection: Rejected) -> CompileError:
        if rejection.ptx and not self._options.line_info:
            try:  # The assembler counts lines of PTX, which only line information leads back from.
                options = replace(self._options, line_info=True)
                compile_cuda(self.cuda, self._kernel.target, options)
            except Rejected as located:
                rejection = located
        report = [line.rstrip() for line in rejection.log.splitlines() if _is_relevant(line)]
        statement, place = _culprit(rejection)
        lines = [*report[:_SHOWN_LOG_LINES], *([f"in the PTX: {statement}"] if statement else [])]
        heading = f"kernel {self.name} could not be compiled for {self._kernel.target}:"
        hint = ""
        if re.search(r"Unknown modifier|Not a name of any known|requires PTX ISA", rejection.log):
            hint = "if this PTX is valid, it is newer than NVRTC {}.{}".format(*nvrtc_version())
        return CompileError("\n    ".join([heading, *lines]), hint, self._locate(place))

    def _locate(self, place: tuple[str, int] | None) -> Location | None:
        for op in self._kernel.body.walk() if place else ():
            at = op.location
            if at and (os.path.basename(line_directive_path(at.filename)), at.line) == place:
                return at
        return self._kernel.location


def _is_relevant(line: str) -> bool:
    return bool(line.strip()) and not re.match(r"ptxas info|\s+\d+ bytes stack frame", line)


def _culprit(rejection: Rejected) -> tuple[str, tuple[str, int] | None]:
    """The PTX statement of the first error, if it has one, and its file name and line."""
    if in_source := re.search(r"^(.+)\((\d+)\): error", rejection.log, re.MULTILINE):
        return "", (os.path.basename(in_source[1]), int(in_source[2]))
    in_ptx = re.search(r"line (\d+); (?:error|fatal)", rejection.log)
    if not in_ptx or not rejection.ptx:
        return "", None
    lines = rejection.ptx.split("\n")[: int(in_ptx[1])]
    files = dict(re.findall(r'\.file\s+(\d+) "(.*?)"', rejection.ptx))
    marks = re.findall(r"\.loc\s+(\d+) (\d+)", "\n".join(lines))
    if not marks:
        return lines[-1].strip(), None
    file, line = marks[-1]
    # PTX spells a path as C does, with octal escapes for the bytes outside ASCII.
    path = files.get(file, "").encode().decode("unicode_escape").encode("latin-1")
    return lines[-1].strip(), (os.path.basename(path.decode(errors="replace")), int(line))
