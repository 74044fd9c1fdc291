"""Prints the flags that build a program against CuteDSLRuntime.h, whose library it builds first.

Run it as `python -m warploom.cute.export.aot_config --cflags --ldflags --libs`.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from ...runtime.export.toolchain import HostTarget, ToolchainError, runtime_folder

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Print what the command line asks for, on one line."""
    parser = argparse.ArgumentParser(prog="aot_config", description=__doc__)
    for flag, meaning in {
        "--includedir": "the header's folder",
        "--cflags": "-I and that folder",
        "--libdir": "the library's folder",
        "--ldflags": "-L and that folder",
        "--libs": "the -l flags",
    }.items():
        parser.add_argument(flag, dest="wanted", action="append_const", const=flag, help=meaning)
    parser.add_argument("--with-tvm-ffi", action="store_true", help="add -ltvm_ffi to --libs")
    parser.add_argument("--target", help="the triple of another host")
    given = parser.parse_args(arguments)
    if not given.wanted:
        parser.error("say what to print")
    try:
        folder = runtime_folder(
            HostTarget.of_triple(given.target) if given.target else HostTarget()
        )
    except (ValueError, OSError, ToolchainError) as error:
        parser.exit(1, f"aot_config: {error}\n")
    answers = {
        "--includedir": f"{folder}/include",
        "--cflags": f"-I{folder}/include",
        "--libdir": f"{folder}/lib",
        "--ldflags": f"-L{folder}/lib",
        "--libs": "-lcute_dsl_runtime" + (" -ltvm_ffi" if given.with_tvm_ffi else ""),
    }
    print(*[answers[flag] for flag in given.wanted])


if __name__ == "__main__":
    main()
