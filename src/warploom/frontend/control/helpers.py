"""Undecorated helpers. Their control flow stays Python's, but their questions are checked.

`x is None` and `hasattr` don't consult the value, so traced code calls a copy of the helper in
which they do.
"""

from __future__ import annotations

import ast
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from ..context import active_trace
from .inspection import checked_builtin
from .slots import is_library_module
from .syntax import HOOKS, at, attempted, call, is_inspection, through_callee

_BY_IDENTITY = (ast.Is, ast.IsNot, ast.In, ast.NotIn)


class Checker(ast.NodeTransformer):
    """Rewrites the tests of identity and the inspections in one function."""

    def function(self, node: ast.FunctionDef, is_kernel: bool = False) -> ast.FunctionDef:
        """Rewrite the body of a function in place."""
        node.body = list(map(self.visit, node.body))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) > 1 or not isinstance(node.ops[0], _BY_IDENTITY):
            return node
        relation = ast.Constant(type(node.ops[0]).__name__)
        return at(node, call(HOOKS, "plainly", node.left, relation, *node.comparators))

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        for probe in node.body:
            if isinstance(probe, ast.Expr) and isinstance(probe.value, ast.Attribute):
                probe.value = at(probe, call(HOOKS, "present", probe.value))
        node.body = attempted(node, node.body)
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        self.generic_visit(node)
        node.subject = at(node.subject, call(HOOKS, "matched", node.subject))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not is_inspection(node):
            return through_callee(node)
        modes = ast.Constant(True), ast.Constant(False)
        node.func = at(node.func, call(HOOKS, "inspector", node.func, *modes))
        return node


def callee(function: Any) -> Any:
    """Return what to call in a function's place: itself, or a checked copy of a user's helper."""
    if type(function) is BuiltinFunctionType:
        return checked_builtin(function)
    if type(function) is MethodType:
        checked = callee(function.__func__)
        return function if checked is function.__func__ else MethodType(checked, function.__self__)
    if type(function) is not FunctionType or not _is_users(function):
        return function
    trace = active_trace()
    if trace is None:
        return function
    if function not in trace.helpers:
        from .source import checked_copy  # That module is built on this one.

        trace.helpers[function] = checked_copy(function)
    return trace.helpers[function]


def _is_users(function: FunctionType) -> bool:
    """An installed package counts only if it is written for the language."""
    namespace = function.__globals__
    if is_library_module(namespace.get("__name__")):
        return False
    is_installed = "-packages" in function.__code__.co_filename
    return not is_installed or any(name in namespace for name in ("cute", "cutlass", "warploom"))
