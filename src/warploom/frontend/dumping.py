"""Writing out what the options ask to keep of a function, as soon as it has been traced."""

from __future__ import annotations

from hashlib import sha256
from pathlib import Path

from ..locations import warn_at
from ..runtime.atomic_files import write_atomically
from .calling.options import Options
from .compiled import CompiledFunction


def dump(compiled: CompiledFunction, options: Options) -> None:
    """Print or write the IR, and compile the kernels whose files are wanted, GPU or not."""
    compiler = options.compiler
    if options.print_ir:
        print(compiled.ir)
    if options.keep_ir:
        text, name = compiled.ir.encode(), compiled.__name__.strip("<>")
        stem = f"{name}.{sha256(text).hexdigest()[:8]}.{compiled.target}"
        write_atomically(Path(compiler.dump_dir, f"{stem}.ir"), text)
    if compiler.keep_ptx or compiler.keep_cubin or compiler.keep_sass:
        try:
            for kernel in compiled.kernels:
                kernel.compile()
        except ImportError as error:  # The simulator can still run it.
            warn_at(None, f"no machine code of `{compiled.__name__}` is kept, since {error}")
