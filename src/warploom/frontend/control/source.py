"""Finds a function's source, and makes from it a function that can be traced."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import cast

from ...errors import CompileError
from . import hooks
from .helpers import Checker
from .rewrite import Rewriter
from .syntax import HOOKS
from .versions import all_code, lines_as_imported, source_lines

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_HOOKS_CELL = CellType(hooks)
_RENAMED = "__function__"


def checked_copy(function: FunctionType) -> FunctionType:
    """Return an undecorated helper with its tests of identity rewritten, if its source is there."""
    try:
        return traceable(function, source_lines(function), False, Checker)
    except CompileError:  # Its file has been edited. It can run as it is.
        return function


def traceable(
    function: FunctionType,
    lines: list[str],
    is_kernel: bool,
    rewriter: Callable[[], Rewriter | Checker] = Rewriter,
) -> FunctionType:
    """Return `function` with its control flow rewritten, sharing its globals and closure.

    Without its source it is returned as it is, and then a run-time test in it is refused.
    """
    original = function.__code__
    if HOOKS in original.co_freevars:  # It was defined inside a rewritten function.
        return function
    if inspect.isgeneratorfunction(function):  # It would yield from inside run-time regions.
        return function
    imported = lines_as_imported(function, lines)
    code = _rewritten_code(original, original.co_filename, imported, is_kernel, rewriter)
    if code is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or ()), **{HOOKS: _HOOKS_CELL})
    closure = tuple([cells[name] for name in code.co_freevars])
    result = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    result.__kwdefaults__ = function.__kwdefaults__
    return result


@functools.lru_cache(maxsize=1024)
def _rewritten_code(
    original: CodeType,
    filename: str,
    lines: tuple[str, ...],
    is_kernel: bool,
    rewriter: Callable[[], Rewriter | Checker],
) -> CodeType | None:
    definition, class_name = _parse_definition(lines, original), _class_around(original)
    if definition is None:
        return None
    rewriter().function(definition, is_kernel)
    # Under its own name, it would hide the global that a recursive call means.
    definition.name, definition.decorator_list, definition.returns = _RENAMED, [], None
    # An outer function makes the free variables free again, and a class mangles private names.
    free = [name for name in (*original.co_freevars, HOOKS) if name != "__class__"]
    keeps_global = class_name and class_name not in free
    template = f"def outer({', '.join(free)}):\n"
    template += f" global {class_name}\n" if keeps_global else ""
    template += f" class {class_name}: pass" if class_name else " pass"
    module = ast.parse(template)
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    holder = outer.body[-1] if isinstance(outer.body[-1], ast.ClassDef) else outer
    holder.body[-1] = definition
    flags = original.co_flags & _FUTURE_FLAGS
    compiled = compile(
        ast.fix_missing_locations(module), filename, "exec", flags, dont_inherit=True
    )
    code = next(code for code in all_code(compiled) if code.co_name == _RENAMED)
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _parse_definition(lines: Sequence[str], code: CodeType) -> ast.FunctionDef | None:
    """Parse only the function that `code` came from, keeping its lines and columns."""
    first = code.co_firstlineno
    if code.co_name == "<lambda>" or first > len(lines):
        return None
    block = inspect.getblock(lines[first - 1 :])
    is_indented = block[0][:1].isspace()
    above = "\n" * (first - 2) + "if 1:\n" if is_indented else "\n" * (first - 1)
    tree = ast.parse(above + "".join(block))
    definition = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    matches = isinstance(definition, ast.FunctionDef) and definition.name == code.co_name
    return cast(ast.FunctionDef, definition) if matches else None


def _class_around(code: CodeType) -> str | None:
    """The innermost class in a qualified name: a part that no `<locals>` follows."""
    parts = code.co_qualname.split(".")
    classes = [a for a, b in itertools.pairwise(parts) if "<locals>" not in (a, b)]
    return classes[-1] if classes else None
