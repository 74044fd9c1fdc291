"""Makes the nodes that rewritten code consists of, and spells `match` and `:=` as calls."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

HOOKS = "__warploom__"
_INSPECTIONS = frozenset(
    {"isinstance", "type", "callable", "hasattr", "getattr", "delattr", "vars", "dir", "id", "repr"}
)
Node = TypeVar("Node", bound=ast.AST)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def attribute(owner: str, name: str) -> ast.Attribute:
    return ast.Attribute(load(owner), name, ast.Load())


def call(owner: str, method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(attribute(owner, method), list(arguments), [])


def do(owner: str, method: str, *arguments: ast.expr) -> ast.stmt:
    return ast.Expr(call(owner, method, *arguments))


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def lazy(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def at(source: Any, node: Node) -> Node:
    """Give a new node the first line of `source`, which is what errors will point at."""
    end = source.end_col_offset if source.end_lineno == source.lineno else source.col_offset + 1
    vars(node).update(
        lineno=source.lineno,
        end_lineno=source.lineno,
        col_offset=source.col_offset,
        end_col_offset=end,
    )
    return node


def is_const_expr(test: ast.expr) -> bool:
    callee = test.func if isinstance(test, ast.Call) else None
    return getattr(callee, "id", getattr(callee, "attr", None)) == "const_expr"


def needs_own_scope(expressions: Sequence[ast.expr]) -> bool:
    """Whether a lambda would change what the expressions do."""
    kinds = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return any(isinstance(node, kinds) for root in expressions for node in ast.walk(root))


def may_yield(node: ast.AST) -> bool:
    """A generator can't be left in the middle of a run-time region, so it stays plain Python."""
    inner = [
        n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.FunctionDef | ast.Lambda)
    ]
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(may_yield, inner))


def is_inspection(node: ast.Call) -> bool:
    """Whether a call is of a builtin that asks what an object is or has."""
    callee = getattr(node.func, "id", None)
    # With more arguments `type` makes a class, and with none these look at their caller.
    is_usual = len(node.args) == 1 or callee not in ("type", "vars", "dir")
    return callee in _INSPECTIONS and is_usual


def through_callee(node: ast.Call) -> ast.Call:
    """Have a call ask the `callee` hook what to call."""
    function = node.func
    if isinstance(function, ast.Attribute) and function.end_lineno != function.lineno:
        # Python puts a method's call on the line of its name.
        node.lineno = function.end_lineno or node.lineno
        node.col_offset = max((function.end_col_offset or 0) - len(function.attr), 0)
    node.func = at(function, call(HOOKS, "callee", function))
    return node


def attempted(node: ast.Try | ast.TryStar, body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the body of a `try` statement, inside an `Attempt` if it has handlers."""
    if not node.handlers:
        return body
    clauses = lazy(ast.List(list(map(_clause, node.handlers)), ast.Load()))
    return [at(node, ast.With([ast.withitem(call(HOOKS, "Attempt", clauses))], body))]


def _clause(handler: ast.ExceptHandler) -> ast.expr:
    raises = any(isinstance(node, ast.Raise) for node in ast.walk(handler))
    return ast.Tuple([handler.type or load("BaseException"), ast.Constant(raises)], ast.Load())


def joins_an_assignment(test: ast.expr) -> bool:
    """Whether a test is `a and b`, with a `:=` in `b`."""
    is_and = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
    return is_and and needs_own_scope(test.values[1:])  # type: ignore[attr-defined]


class OuterAssignments(ast.NodeTransformer):
    """Turns each `:=` into a call that assigns the function's variable, even from a lambda."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        self._names.append(node.target.id)
        return at(node, call(HOOKS, "assigned", lazy(load(node.target.id)), self.visit(node.value)))


def match_as_if(node: ast.Match, subject: str, cases: str) -> list[ast.stmt]:
    """Return a `match` statement as an `if` with an `elif` for each case, given two free names."""
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        test: ast.expr = call(cases, "fits", load(subject), _pattern(case.pattern))
        names = list(_captures(case.pattern))
        if case.guard:
            # Python binds the names before it tries the guard, and leaves them so if that fails.
            binds = [ast.NamedExpr(ast.Name(n, ast.Store()), _captured(cases, n)) for n in names]
            steps = [ast.List([*binds], ast.Load())] if binds else []
            test = ast.BoolOp(ast.And(), [test, *steps, case.guard])
        body = [*[assign(name, _captured(cases, name)) for name in names], *case.body]
        chain = [at(case.pattern, ast.If(test, body, chain))]
    begin = [assign(subject, node.subject), assign(cases, _of_patterns("Cases"))]
    statements = [*[at(node.subject, statement) for statement in begin], *chain]
    return list(map(ast.fix_missing_locations, statements))


def _captures(pattern: ast.pattern) -> dict[str, None]:
    names = [getattr(n, "name", None) or getattr(n, "rest", None) for n in ast.walk(pattern)]
    return dict.fromkeys(filter(None, names))


def _captured(cases: str, name: str) -> ast.expr:
    return ast.Subscript(attribute(cases, "bound"), ast.Constant(name), ast.Load())


def _of_patterns(function: str, *arguments: Any) -> ast.Call:
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(attribute(HOOKS, "patterns"), function, ast.Load()), nodes, [])


def _pattern(node: ast.pattern) -> ast.expr:
    match node:
        case ast.MatchValue(value):
            return _of_patterns("value", value)
        case ast.MatchSingleton(constant):
            return _of_patterns("singleton", constant)
        case ast.MatchStar(name):
            return _of_patterns("capture", name, None)
        case ast.MatchAs(inner, name):
            return _of_patterns("capture", name, inner and _pattern(inner))
        case ast.MatchOr(patterns):
            return _of_patterns("either", *map(_pattern, patterns))
        case ast.MatchSequence(patterns):
            stars = [place for place, p in enumerate(patterns) if isinstance(p, ast.MatchStar)]
            return _of_patterns("sequence", stars[0] if stars else None, *map(_pattern, patterns))
        case ast.MatchMapping(keys, patterns, rest):
            listed = ast.Tuple(keys, ast.Load())
            return _of_patterns("mapping", listed, rest, *map(_pattern, patterns))
    assert isinstance(node, ast.MatchClass)
    inside = map(_pattern, (*node.patterns, *node.kwd_patterns))
    return _of_patterns("instance", node.cls, tuple(node.kwd_attrs), *inside)
