"""The `CUTE_DSL_*` variables. Each is read when it is needed, so a program may set it itself."""

from __future__ import annotations

import os
import shlex

_PREFIX = "CUTE_DSL_"
_ON, _OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")
_ARTEFACTS = ("ir", "ptx", "cubin", "sass")

#: Those that change what a user measures with NVIDIA's compiler, and what happens here instead.
IGNORED = {
    "CUTE_DSL_COMPILER_OPT": "there are no passes to choose, and no in-kernel profiler",
    "CUTE_DSL_DRYRUN": "kernels are compiled and run",
    "CUTE_DSL_PTXAS_PATH": "kernels are assembled by NVRTC's own ptxas",
}


def _text(name: str) -> str:
    return os.environ.get(_PREFIX + name, "").strip()


def _is_on(name: str, default: bool = False) -> bool:
    word = _text(name).lower()
    if word and word not in (*_ON, *_OFF):
        raise ValueError(f"{_PREFIX}{name} must be 1, 0, True or False, not {_text(name)!r}")
    return word in _ON if word else default


def arch() -> str:
    """Return the name of the architecture to compile for, or an empty string."""
    return _text("ARCH")


def cache_dir() -> str:
    """Return the folder for caches, or an empty string."""
    return _text("CACHE_DIR")


def caches_files() -> bool:
    """Whether the disk cache is in use."""
    return not _is_on("DISABLE_FILE_CACHING")


def is_debugging() -> bool:
    """Whether debugging is on. It is asked while handling errors, so a bad value is no error."""
    return _text("DEBUG").lower() in _ON


def logs_autotuning() -> bool:
    """Whether tuning is to say what it tries."""
    return _text("LOG_AUTOTUNE").lower() not in ("", *_OFF)


def compile_flags() -> str:
    """Return the options of `cute.compile` that the variables stand for, but the architecture."""
    asked = {word.strip().lower().removesuffix("-debug") for word in _text("KEEP").split(",")}
    if unknown := asked - {"", "all", *_ARTEFACTS}:
        raise ValueError(
            f"{_PREFIX}KEEP takes {', '.join(_ARTEFACTS)} or all, not {min(unknown)!r}"
        )
    flags = [
        f"--keep-{kind}"
        for kind in _ARTEFACTS
        if asked & {kind, "all"} or _is_on(f"KEEP_{kind.upper()}")
    ]
    if folder := _text("DUMP_DIR"):
        flags.append(f"--dump-dir={folder}")
    if _is_on("LINEINFO", default=is_debugging()):
        flags.append("--generate-line-info")
    if _is_on("PRINT_IR"):
        flags.append("--print-ir")
    return shlex.join(flags)


def ignored() -> dict[str, str]:
    """Return those of `IGNORED` that are set."""
    is_set = {name for name in IGNORED if os.environ.get(name, "").lower() not in ("", *_OFF)}
    return {name: instead for name, instead in IGNORED.items() if name in is_set}
