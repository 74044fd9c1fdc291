"""Finds the text that a function was compiled from, though its file may have been edited since."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import os
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

from ...errors import CompileError
from ...lazy import IMPORTED_NS
from ...locations import Location
from ..calling.constants import static_key

_versions: dict[str, list[list[str]]] = defaultdict(list)  # Of each file, the oldest first.


def source_lines(function: FunctionType) -> list[str]:
    """Return the lines of the file or cell that defines a function; none if they are lost.

    Call this when the function is defined, since the file may be edited before it is traced.
    """
    filename = function.__code__.co_filename
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, function.__globals__)
    if lines and lines not in _versions[filename]:
        _versions[filename].append(lines)
    return lines


def lines_as_imported(function: FunctionType, lines: list[str]) -> tuple[str, ...]:
    """Return `lines`, or another version of them, with the function's text at its own line.

    A function inside another is defined long after its file was imported, so even the lines that
    were read at its definition may be newer than its code.
    """
    code, namespace = function.__code__, function.__globals__
    filename = code.co_filename
    if not lines or code.co_name == "<lambda>" or not os.path.isfile(filename):
        return tuple(lines)
    # Other loaders, such as pytest's, add to the code, and a cell is compiled in pieces.
    is_exact = (
        type(namespace.get("__loader__")) is SourceFileLoader
        and namespace.get("__file__") == filename
    )
    is_ours = str(namespace.get("__name__")).startswith("warploom.")
    if (is_ours or not is_exact) and os.stat(filename).st_ctime_ns < IMPORTED_NS:
        return tuple(lines)
    for version in (lines, *reversed(_versions[filename])):
        found = _functions_in(tuple(version), filename).get(code.co_qualname, [])
        for each in sorted(found, key=lambda each: abs(each.co_firstlineno - code.co_firstlineno)):
            is_same = _meaning(each) == _meaning(code)
            if is_same or (not is_exact and _differs_only_in_asserts(each, code, version)):
                return ("\n",) * (code.co_firstlineno - 1) + (*version[each.co_firstlineno - 1 :],)
    if not is_exact and namespace.get("__file__") != filename:
        return tuple(lines)  # It was compiled from some other text, under the file's name.
    raise CompileError(
        f"{os.path.basename(filename)} has been edited since it was imported, and no longer has "
        f"the text of `{code.co_qualname}`",
        "reload the module, or start Python again",
        Location(code, code.co_firstlineno, -1),
    )


def all_code(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of all the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from all_code(constant)


@functools.lru_cache(maxsize=64)
def _functions_in(lines: tuple[str, ...], filename: str) -> dict[str, list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Importing it has given them already.
            module = compile("".join(lines), filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    found = defaultdict(list)
    for code in all_code(module):
        found[code.co_qualname].append(code)
    return found


def _meaning(code: CodeType) -> Hashable:
    """Return all of some code but for where it stands in its file."""
    is_class = "__firstlineno__" in code.co_names
    constants = [
        _meaning(each) if isinstance(each, CodeType) else static_key(each)
        for each in code.co_consts
        if not (is_class and each == code.co_firstlineno)
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return code.co_code, code.co_exceptiontable, code.co_argcount, names, *constants


def _differs_only_in_asserts(written: CodeType, loaded: CodeType, lines: list[str]) -> bool:
    """Whether two functions have the same names, constants and operators on their other lines."""
    asserts = {
        line - written.co_firstlineno
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    return all(line in asserts for line, _ in _operations(written) ^ _operations(loaded))


def _operations(code: CodeType) -> set[tuple[int, Hashable]]:
    found: set[tuple[int, Hashable]] = set()
    for each in (each for inner in all_code(code) for each in dis.get_instructions(inner)):
        line, value = each.positions and each.positions.lineno, each.argval
        if line and not isinstance(value, CodeType) and value is not None:
            if each.opcode in dis.hasconst or each.opname == "LOAD_SMALL_INT":
                found.add((line - code.co_firstlineno, static_key(value)))
            elif each.opcode not in dis.hasjrel and each.argrepr:
                names = value if isinstance(value, tuple) else (value,)
                found.update((line - code.co_firstlineno, name) for name in names)
    return found
