"""Writing an exported function's files, and reading them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..archive import Archive, archives_in
from ..atomic_files import write_together
from ..executable import Executable
from ..plan import LaunchPlan
from ..saving import refusal, save
from ..settings import simulation
from . import elf
from .bytecode import Passed, to_bytecode
from .header import to_header
from .steps import NotInC
from .toolchain import HostTarget, compiled


@dataclass(frozen=True)
class Export:
    """A function to export. Python calls it by `interface`, and TVM-FFI by `signature`."""

    executable: Executable
    interface: dict[str, Any]
    signature: Sequence[Passed]
    host: HostTarget
    constants: Mapping[str, int] = field(default_factory=dict)  # Macros of the header.
    least_sm_count: int = 0  # If its CTAs wait for each other, they must all be resident.

    def write_with_header(self, folder: Path, name: str, prefix: str) -> None:
        """Write `name.h` and `name.o`, both or neither."""
        if not name or os.sep in name or "\0" in name:
            raise ValueError(f"file_name must be the name of a file with no folder, not {name!r}")
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", prefix):
            raise ValueError(f"function_prefix must be an identifier of C, not {prefix!r}")
        template = compiled("plain_entry.c", self.host, "-c")
        plan = self.executable.launch_plan
        try:
            bytecode = to_bytecode(plan, prefix, self.signature, self.least_sm_count)
        except NotInC as error:
            raise ValueError(f"{plan.name} can't be exported to C, since {error}") from None
        archive = self._archive(prefix, has_header=True)._replace(bytecode=bytecode)
        write_together({
            folder / f"{name}.o": elf.filled(template, prefix, archive.to_bytes()),
            folder / f"{name}.h": to_header(plan, prefix, self.constants).encode(),
        })  # fmt: skip

    def write_object(self, path: Path, name: str) -> None:
        """Write an object with the symbol `__tvm_ffi_<name>`.

        Libraries cache every kernel in this way, so it must work wherever the function does. Under
        the simulator it needs neither NVRTC nor a C compiler, and the object has only the IR.
        """
        if not name or not name.isprintable():
            raise ValueError(f"function_name must be a name, not {name!r}")
        if simulation() is not None:
            archive = self._archive(name, machine_code=False)
            write_together({path: elf.without_code(archive.to_bytes(), self.host.machine)})
            return
        template = compiled("tvm_ffi_entry.c", self.host, "-c")
        archive = self._archive(name)
        plan = LaunchPlan.from_bytes(archive.plan)
        try:
            bytecode = to_bytecode(plan, name, self.signature, self.least_sm_count)
        except ValueError as error:
            program = plan.program._replace(body=(refusal(plan.name, str(error)),))
            refusing = replace(plan, program=program, kernels=(), tensor_maps=())
            bytecode = to_bytecode(refusing, name, self.signature, 0)
        archive = archive._replace(bytecode=bytecode)
        write_together({path: elf.filled(template, name, archive.to_bytes())})

    def _archive(self, name: str, machine_code: bool = True, has_header: bool = False) -> Archive:
        archive = save(self.executable, machine_code)
        more: dict[str, Any] = {"interface": self.interface, "has_header": has_header}
        more["least_sm_count"] = self.least_sm_count
        return archive._replace(name=name, description=archive.description | more)


def read(path: Path) -> list[Archive]:
    """Return the functions in an object file or a shared library. None of its code is run."""
    return archives_in(elf.archives_of(path.read_bytes(), str(path)), str(path))
