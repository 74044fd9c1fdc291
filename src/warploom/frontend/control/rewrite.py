"""Rewrites a function's control flow into calls that can trace it.

The statements stay in the function's own frame, in their order and at their lines. An `if`
becomes::

    branch = Branch(lambda: (names it uses), frame)
    if branch.take(test): ...
    if branch.goes_on(): ...      # the else clause
    branch.finish()

The lambda is never called. It makes the names cells, which the front end can read and write.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .syntax import (
    HOOKS,
    OuterAssignments,
    assign,
    at,
    attempted,
    attribute,
    call,
    do,
    is_const_expr,
    is_inspection,
    joins_an_assignment,
    lazy,
    load,
    match_as_if,
    may_yield,
    needs_own_scope,
    through_callee,
)

_FRAME = "__frame__"
_BUILTINS = frozenset({"min", "max", "any", "all", "bool", "int", "float", "print"})
_LISTINGS = frozenset({"locals", "vars", "dir"})
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@dataclass
class _Uses:
    """What a statement mentions."""

    names: dict[str, None] = field(default_factory=dict)
    attributes: dict[str, None] = field(default_factory=dict)
    assigned: dict[str, None] = field(default_factory=dict)
    jumps: set[str] = field(default_factory=set)  # The loops, or the frame, that it jumps to.

    def as_lambda(self, without: Sequence[str] = ()) -> ast.Lambda:
        # The attributes say what can be reached in a module; any expression can carry them.
        items: list[ast.expr] = [load(name) for name in self.names if name not in without]
        items += [ast.Attribute(ast.Constant(None), name, ast.Load()) for name in self.attributes]
        return lazy(ast.Tuple(items, ast.Load()))

    def frame_if_jumps(self) -> list[ast.expr]:
        return [load(_FRAME)] if self.jumps else []


@dataclass
class _Scope:
    """The function, or the class body, that is being rewritten."""

    is_class: bool = False
    first_parameter: str | None = None
    needs_frame: bool = False
    loops: list[str] = field(default_factory=list)
    branch: str | None = None
    declared: list[str] = field(default_factory=list)  # By `global` and `nonlocal`.
    assigned_lazily: list[str] = field(default_factory=list)  # By a `:=` that went into a lambda.
    # How many of each are around the present node.
    lambdas: int = 0
    const_exprs: int = 0
    attempts: int = 0


class Rewriter(ast.NodeTransformer):
    """Rewrites one function, and the functions inside it."""

    def __init__(self) -> None:
        self._uses = _Uses()
        self._scope = _Scope()
        self._count = 0
        self._arguments: set[ast.expr] = set()
        self._compared: set[ast.expr] = set()

    def function(self, node: ast.FunctionDef, is_kernel: bool = False) -> ast.FunctionDef:
        """Rewrite the body of a function in place."""
        signature = node.args
        named = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
        parameters = [p.arg for p in (*named, signature.vararg, signature.kwarg) if p]
        last = node.body[-1]
        with self._inside(_Scope(first_parameter=named[0].arg if named else None)) as scope:
            with self._collecting() as uses:
                body = self._statements(
                    node.body[:-1] if isinstance(last, ast.Return) else node.body
                )
                if isinstance(last, ast.Return) and not uses.jumps and not is_kernel:
                    body.append(self.generic_visit(last))  # type: ignore[arg-type]
                elif isinstance(last, ast.Return):
                    body.append(at(last, self._while_running(self.visit(last))))
                returns, uses.jumps = bool(uses.jumps), set()
                own = [name for name in (*parameters, *uses.assigned) if name not in scope.declared]
                uses.assigned = dict.fromkeys(scope.declared)
            arguments: list[ast.expr] = []
            if returns:
                given = ast.Tuple([load(name) for name in parameters], ast.Load())
                arguments = [uses.as_lambda(without=own), given, ast.Constant(is_kernel)]
                body.append(at(last, ast.Return(call(_FRAME, "finish"))))
            if returns or scope.needs_frame:
                body.insert(0, at(node, assign(_FRAME, call(HOOKS, "Frame", *arguments))))
            if variables := [n for n in scope.assigned_lazily if n not in scope.declared]:
                never: list[ast.stmt] = [assign(name, ast.Constant(None)) for name in variables]
                # This never runs, and only keeps the names local.
                body.insert(0, at(node, ast.If(ast.Constant(False), never, [])))
        node.body = body
        return node

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[_Scope]:
        outer, self._scope = self._scope, scope
        yield scope
        self._scope = outer

    @contextmanager
    def _collecting(self) -> Iterator[_Uses]:
        outer, inner = self._uses, _Uses()
        self._uses = inner
        yield inner
        self._uses = outer
        outer.names |= inner.names
        outer.attributes |= inner.attributes
        outer.assigned |= inner.assigned
        outer.jumps |= inner.jumps

    def _temporary(self, kind: str) -> str:
        self._count += 1
        return f"__{kind}{self._count}__"

    def _bind(self, name: str | None) -> None:
        if name:
            self._uses.names[name] = self._uses.assigned[name] = None

    def _lazy(self, body: ast.expr) -> ast.Lambda:
        return lazy(OuterAssignments(self._scope.assigned_lazily).visit(body))

    def _stays_in_place(self, expressions: Sequence[ast.expr]) -> bool:
        """A lambda has no statement that could keep the target of a `:=` its own."""
        return self._scope.lambdas > 0 and needs_own_scope(expressions)

    def _while_running(self, body: list[ast.stmt]) -> ast.If:
        return ast.If(attribute(_FRAME, "running"), body, [])

    def _statements(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Rewrite a block. What follows a statement that may jump runs only if it didn't."""
        block: list[ast.stmt] = []
        into, after_jump = block, False
        for statement in statements:
            if after_jump:
                into = []
                block.append(at(statement, self._while_running(into)))
            with self._collecting() as uses:
                rewritten = self.visit(statement)
            into += rewritten if isinstance(rewritten, list) else [rewritten]
            after_jump = bool(uses.jumps)
        return block

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name in node._fields:
            child = getattr(node, name, None)
            if name == "annotation":
                continue
            if isinstance(child, ast.AST):
                setattr(node, name, self.visit(child))
            elif isinstance(child, list) and child and isinstance(child[0], ast.stmt):
                setattr(node, name, self._statements(child))
            elif isinstance(child, list):
                child[:] = [self.visit(c) if isinstance(c, ast.AST) else c for c in child]
        return node

    def visit(self, node: ast.AST) -> Any:
        # A lambda in a class body can't see the class's names, so there Python decides.
        plain = self._scope.is_class and not isinstance(node, ast.FunctionDef | ast.Name)
        if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
            self._bind(node.name)
        elif isinstance(node, ast.alias):
            self._bind((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            self._scope.declared += node.names
        return self.generic_visit(node) if plain else super().visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        self._uses.names[node.id] = None
        if not isinstance(node.ctx, ast.Load):
            self._uses.assigned[node.id] = None
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self._uses.attributes[node.attr] = None
        node.value = self.visit(node.value)
        if self._scope.attempts and isinstance(node.ctx, ast.Load):
            return at(node, call(HOOKS, "present", node))  # It may be read only to see if it can.
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._scope.lambdas += 1
        self.generic_visit(node)
        self._scope.lambdas -= 1
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        self._bind(node.name)
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        self.generic_visit(node.args)
        return self.visit_ClassDef(node) if may_yield(node) else self.function(node)

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef | ast.FunctionDef) -> Any:
        self._bind(node.name)
        with self._inside(_Scope(is_class=True)), self._collecting() as uses:
            self.generic_visit(node)
            uses.assigned = {}
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def _comprehension(self, node: ast.expr) -> ast.AST:
        with self._collecting() as uses:
            self.generic_visit(node)
            uses.assigned = {}
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def visit_If(self, node: ast.If) -> Any:
        if is_const_expr(node.test):
            return self.generic_visit(node)
        if joins_an_assignment(node.test) and not node.orelse:
            # The body must lie inside the branch that assigns.
            first, *others = node.test.values  # type: ignore[attr-defined]
            inner = others[0] if len(others) == 1 else at(first, ast.BoolOp(ast.And(), others))
            node.test, node.body = first, [at(inner, ast.If(inner, node.body, []))]
        branch, scope = self._temporary("branch"), self._scope
        outer, scope.branch = scope.branch, branch
        arms: list[ast.stmt] = []
        with self._collecting() as uses:
            rest: list[ast.stmt] = [node]
            while len(rest) == 1 and isinstance(arm := rest[0], ast.If):
                test: ast.expr = at(arm.test, call(branch, "take", self._test(arm.test)))
                if arms:
                    test = ast.BoolOp(ast.And(), [call(branch, "goes_on"), test])
                arms.append(at(arm.test, ast.If(test, self._statements(arm.body), [])))
                rest = arm.orelse
            if rest:
                otherwise = ast.If(call(branch, "goes_on"), self._statements(rest), [])
                arms.append(at(node.test, otherwise))
        scope.branch = outer
        begin = assign(branch, call(HOOKS, "Branch", uses.as_lambda(), *uses.frame_if_jumps()))
        return [at(node.test, begin), *arms, at(node.test, do(branch, "finish"))]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        loop, source = self._temporary("loop"), node.iter
        items = self.visit(source)
        if isinstance(items, ast.Call) and getattr(items.func, "id", None) == "range":
            items.func = at(items.func, call(HOOKS, "builtin", items.func))
        node.iter = at(source, call(loop, "over", items))
        with self._collecting() as uses:
            node.target = self.visit(node.target)
            node.body = self._loop_body(loop, node.body)
            return self._loop(loop, node, uses, bool(uses.jumps), source)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        loop, source = self._temporary("loop"), node.test
        passes = call(loop, "repeat", ast.Constant(is_const_expr(source)))
        with self._collecting() as uses:
            parts = source.values if joins_an_assignment(source) else [source]  # type: ignore[attr-defined]
            tests: list[ast.expr] = [call(loop, "holds", self._test(part)) for part in parts]
            test = ast.BoolOp(ast.And(), tests) if len(tests) > 1 else tests[0]
            body: list[ast.stmt] = [ast.If(test, self._loop_body(loop, node.body), [])]
            statement = ast.For(ast.Name(f"{loop}pass__", ast.Store()), passes, body, node.orelse)
            return self._loop(loop, at(source, statement), uses, True, source)

    def _loop_body(self, loop: str, statements: list[ast.stmt]) -> list[ast.stmt]:
        self._scope.loops.append(loop)
        body = self._statements(statements)
        self._scope.loops.pop()
        return body

    def _loop(
        self, loop: str, node: ast.For, uses: _Uses, has_frame: bool, source: ast.expr
    ) -> list[ast.stmt]:
        assigned = ast.Constant(tuple(uses.assigned))  # type: ignore[arg-type]
        after, node.orelse = self._statements(node.orelse), []
        uses.jumps.discard(loop)
        arguments: list[ast.expr] = [uses.as_lambda(), assigned]
        if has_frame:
            self._scope.needs_frame = True
            arguments.append(load(_FRAME))
            after = [at(source, self._while_running(after))] if after else []
            after.append(at(source, do(loop, "finish")))
        return [at(source, assign(loop, call(HOOKS, "Loop", *arguments))), node, *after]

    def _jump(self, node: ast.stmt, owner: str, method: str, *result: ast.expr) -> list[ast.stmt]:
        self._uses.jumps.add(owner)
        return [at(node, do(owner, method, *result))]

    def visit_Break(self, node: ast.Break) -> list[ast.stmt]:
        return self._jump(node, self._scope.loops[-1], "break_")

    def visit_Continue(self, node: ast.Continue) -> list[ast.stmt]:
        return self._jump(node, self._scope.loops[-1], "continue_")

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        return self._jump(
            node, _FRAME, "return_", *([self.visit(node.value)] if node.value else [])
        )

    def visit_Raise(self, node: ast.Raise) -> list[Any]:
        branch = self._scope.branch
        return [
            *([at(node, do(branch, "allow_raise"))] if branch else []),
            self.generic_visit(node),
        ]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        text = ast.Constant(ast.unparse(node.test))
        arguments = [self._test(node.test), text]
        if node.msg:
            arguments.append(message := self._lazy(self.visit(node.msg)))
            node.msg = message.body
        node.test = at(node.test, call(HOOKS, "asserted", *arguments))
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        names = self._temporary("subject"), self._temporary("cases")
        return self._statements(match_as_if(node, *names))

    def visit_With(self, node: ast.With) -> ast.stmt:
        suppresses = any("suppress" in ast.unparse(item.context_expr) for item in node.items)
        with self._collecting() as uses, self._attempting(suppresses):
            self.generic_visit(node)
        for item in node.items:
            manager = call(
                HOOKS, "managed", item.context_expr, uses.as_lambda(), *uses.frame_if_jumps()
            )
            item.context_expr = at(item.context_expr, manager)
        return node

    @contextmanager
    def _attempting(self, has_handlers: bool) -> Iterator[None]:
        scope = self._scope
        outer = scope.branch, scope.attempts
        if has_handlers:  # A `raise` may now end within its own arm.
            scope.branch, scope.attempts = None, scope.attempts + 1
        yield
        scope.branch, scope.attempts = outer

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        body, node.body = node.body, []
        with self._collecting() as uses:
            with self._attempting(bool(node.handlers)):
                body = self._statements(body)
            self.generic_visit(node)
        node.body = attempted(node, body)
        if not uses.jumps:
            return node
        if node.orelse:
            node.orelse = [at(node, self._while_running(node.orelse))]
        if not node.finalbody:
            return node
        cleanup = ast.With([ast.withitem(call(_FRAME, "cleaning_up"))], node.finalbody)
        node.finalbody = [at(node, cleanup)]
        return at(node, ast.With([ast.withitem(call(_FRAME, "guarded"))], [node]))

    visit_TryStar = visit_Try

    def _test(self, node: ast.expr) -> Any:
        """Rewrite an expression of which only the truth matters."""
        return self.visit_BoolOp(node, True) if isinstance(node, ast.BoolOp) else self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp, is_test: bool = False) -> Any:
        if self._stays_in_place(node.values[1:]):
            return self.generic_visit(node)
        values = [
            at(value, call(HOOKS, "truth", self._test(value))) if is_test else self.visit(value)
            for value in node.values
        ]
        result, hook = values.pop(), "and_" if isinstance(node.op, ast.And) else "or_"
        for value in reversed(values):
            result = at(node, call(HOOKS, hook, value, self._lazy(result)))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return at(node, call(HOOKS, "not_", self._test(node.operand)))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if is_const_expr(node.test) or self._stays_in_place([node.body, node.orelse]):
            return self.generic_visit(node)
        test = self._test(node.test)
        arms = [self._lazy(self.visit(arm)) for arm in (node.body, node.orelse)]
        return at(node, call(HOOKS, "choose", test, *arms))

    def visit_Compare(self, node: ast.Compare) -> Any:
        is_plain = len(node.ops) == 1 and isinstance(node.ops[0], _ORDERINGS)
        self._compared.update((node.left, *node.comparators))
        self.generic_visit(node)
        if is_plain or self._stays_in_place(node.comparators[1:]):
            return node
        arguments = [node.left]
        for index, (relation, operand) in enumerate(zip(node.ops, node.comparators)):
            arguments += [
                ast.Constant(type(relation).__name__),
                self._lazy(operand) if index else operand,
            ]
        return at(node, call(HOOKS, "compare", *arguments))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """Return a call that makes an f-string, and keeps its run-time values in it."""
        self.generic_visit(node)
        parts: list[ast.expr] = [ast.Constant(node in self._arguments)]
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = part.format_spec or ast.Constant("")
                part = ast.Tuple([part.value, ast.Constant(part.conversion), spec], ast.Load())
            parts.append(part)
        return at(node, call(HOOKS, "interpolated", *parts))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self._arguments.update(node.args)
        outer = self._scope.const_exprs
        if is_const_expr(node):
            self._scope.const_exprs += 1
        self.generic_visit(node)
        self._scope.const_exprs = outer
        callee = getattr(node.func, "id", None)
        if callee in _LISTINGS and not node.args:
            return at(node, call(HOOKS, "variables", node))
        if callee in _BUILTINS:
            node.func = at(node.func, call(HOOKS, "builtin", node.func))
        elif is_inspection(node):
            modes = ast.Constant(outer > 0), ast.Constant(node in self._compared)
            node.func = at(node.func, call(HOOKS, "inspector", node.func, *modes))
        elif callee == "super" and not node.args and self._scope.first_parameter:
            # The short form would not work inside a lambda.
            node.args = [
                self.visit(load("__class__")),
                self.visit(load(self._scope.first_parameter)),
            ]
        elif callee != "range":  # A `for` statement looks for this.
            through_callee(node)
        return node
