"""Writes the reference as Markdown, from the docstrings of the names that `surface` finds.

Every name has an anchor that is the name in full.
"""

import ast
import enum
import functools
import inspect
import linecache
import re
import sys
import textwrap
from collections import defaultdict
from typing import get_overloads

import surface
import typer

from warploom.cli import app
from warploom.compat.spellings import SOURCES

# Each package has a page, and so has each of these modules, with what lies under it.
OWN_PAGES = (
    "compat.mlir", "cute.arch", "cute.math", "cute.nvgpu", "cute.nvgpu.cpasync",
    "cute.nvgpu.tcgen05", "cute.nvgpu.warp", "cute.nvgpu.warpgroup", "cute.runtime",
    "experimental.cuda", "experimental.primitives", "experimental.task_scheduling",
    "operators.fusion", "operators.metadata",
)  # fmt: skip
COMMANDS = "commands"


class Reference:
    """The public names. A function or class with several has one entry, under its first name."""

    def __init__(self):
        self.values = dict(surface.public_names())
        self.first_names, self._other_names = {}, defaultdict(list)
        self._listed, firsts = {}, {}
        for name, value in self.values.items():
            if surface.is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value)):
                self._listed.setdefault(id(value), name)
        for name in sorted(self.values, key=self._precedence):
            value, short = self.values[name], name.rpartition(".")[2]
            if not inspect.ismodule(value):
                key = id(inspect.unwrap(value)) if id(value) in self._listed else (short, id(value))
                first = self.first_names[name] = firsts.setdefault(key, name)
                self._other_names[first] += [name] if name != first else []

    def _precedence(self, name):
        """Prefer the name that a thing was defined by, and then its name in `cute.math`."""
        module, _, short = name.rpartition(".")
        is_own_name = getattr(self.values[name], "__name__", short) == short
        return ".compat" in module, not is_own_name, module != "warploom.cute.math"

    def pages(self):
        """Return each page's Markdown by its title."""
        modules = defaultdict(list)
        for name in self.values:
            modules[name.rpartition(".")[0]].append(name)
        pages = defaultdict(list)
        for module, names in sorted(modules.items()):
            title = self.page_of(names[0])
            pages[title] = pages[title] or [f"# {title}"]
            pages[title] += self._module(module, names, title)
        pages["warploom.compat"] += spellings()
        pages[COMMANDS] = ["# Commands", *commands(typer.main.get_command(app), "warploom")]
        return {title: "\n\n".join(filter(None, parts)) + "\n" for title, parts in pages.items()}

    def page_of(self, name):
        """Return the title of the page that has a name."""
        inner = name.removeprefix("warploom.")
        owners = [module for module in OWN_PAGES if inner.startswith(f"{module}.")]
        if owners:
            return f"warploom.{max(owners, key=len)}"
        return f"warploom.{inner.partition('.')[0]}" if "." in inner else "warploom"

    def summary(self, title):
        """Return a page's subject in one line."""
        if title == COMMANDS:
            return "The `warploom` command and its options."
        return sys.modules[title].__doc__.partition("\n")[0]

    def _module(self, module, names, title):
        yield "" if module == title else f"## {module} {{#module-{module}}}"
        yield inspect.getdoc(sys.modules[module])
        elsewhere = [name for name in names if self.first_names.get(name) != name]
        if elsewhere:
            yield "Described elsewhere: " + ", ".join(map(self._pointer, elsewhere)) + "."
        for name in names:
            if name not in elsewhere:
                yield from self._entry(name, "##" if module == title else "###")

    def _pointer(self, name):
        short, value = name.rpartition(".")[2], self.values[name]
        if inspect.ismodule(value):
            page = self.page_of(f"{value.__name__}.")
            return f"[`{short}`]({page}.md){{#{name}}}"
        first = self.first_names[name]
        return f"[`{short}`]({self.page_of(first)}.md#{first}){{#{name}}}"

    def _entry(self, name, level):
        value, short = self.values[name], name.rpartition(".")[2]
        called = name.removeprefix("warploom.") if name.count(".") > 1 else name
        yield f"{level} `{short}` {{#{name}}}"
        yield "```python\n" + "\n".join(declarations(called, value)) + "\n```"
        yield docstring(value) or describe_constant(short, value)
        if self._other_names[name]:
            yield "Also: " + ", ".join(f"`{other}`{{.also}}" for other in self._other_names[name])
        if id(value) in self._listed and inspect.isclass(value):
            bases = [self._listed[id(base)] for base in value.__bases__ if id(base) in self._listed]
            if bases:
                yield "Derives from " + ", ".join(f"`{base}`" for base in bases) + "."
            yield from self._members(self._listed[id(value)], value)

    def _members(self, name, cls):
        owners = {}
        has_own_metaclass = surface.is_ours(type(cls)) and not surface.is_ours(type(cls.__base__))
        for owner in (cls, type(cls)) if has_own_metaclass else (cls,):
            for line in surface.members(owner, self._listed):
                owners[re.match(r"\w+", line)[0]] = owner, line
        undescribed = []
        for member, (owner, line) in owners.items():
            text = describe_member(owner, member)
            if line.startswith(f"{member}(") and (text or not member.startswith("__")):
                line = member + signature(function_of(owner, member), skip_self=True)
            elif line.startswith(f"{member}("):
                line = member
            term = f"`{line}`{{#{name}.{member}}}"
            if text:
                yield f"{term}\n:   " + textwrap.indent(text, "    ").lstrip()
            else:
                undescribed.append(term)
        if undescribed:
            yield "Members: " + ", ".join(undescribed)


def docstring(value):
    """Return what a function or class says of itself, and never what it inherits."""
    if isinstance(value, functools.partial):
        return f"This is `{value.func.__name__}` with some arguments given. {docstring(value.func)}"
    if inspect.isclass(value):
        text = vars(value).get("__doc__") if surface.is_ours(value) else ""
        is_generated = (text or "").startswith(f"{value.__name__}(")  # By `dataclass`.
        return "" if is_generated else inspect.cleandoc(text or "")
    return inspect.cleandoc(value.__doc__ or "") if surface.is_ours(value) else ""


def describe_constant(name, value):
    """Return the comment on the assignment that defines a constant or a type alias."""
    for module_name, module in list(sys.modules.items()):
        is_ours = module_name.startswith("warploom.") and getattr(module, "__file__", None)
        has_it = is_ours and name in vars(module) and vars(module)[name] is value
        if has_it and (text := comment(ast.parse(inspect.getsource(module)), module, name)):
            return text
    return ""


def function_of(cls, member):
    value = inspect.getattr_static(cls, member, None)
    return getattr(value, "__func__", getattr(value, "_traced_function", value))


def describe_member(cls, member):
    """Return a member's docstring or its base's, or else the comment on a field."""
    for base in filter(surface.is_ours, cls.__mro__):
        value = function_of(base, member) if member in vars(base) else None
        is_code = inspect.isfunction(value) or isinstance(
            value, property | functools.cached_property
        )
        if is_code and value.__doc__:
            return inspect.cleandoc(value.__doc__)
        definition = surface.class_definitions(base.__module__).get(base.__name__)
        if text := comment(definition, sys.modules[base.__module__], member):
            return text
    return ""


def comment(scope, module, name):
    """Return the `#:` comment above the assignment of a name, or the one at the end of its line."""
    for statement in scope.body if scope else ():
        targets = getattr(statement, "targets", [getattr(statement, "target", ast.Pass())])
        if name in map(ast.unparse, targets):
            above = linecache.getline(module.__file__, statement.lineno - 1)
            last = linecache.getline(module.__file__, statement.end_lineno)
            found = re.match(r" *#: (.*)", above) or re.search(r"  # (?!type:|noqa|fmt:)(.*)", last)
            return found[1] if found else ""
    return ""


def declarations(name, value):
    """Return the lines of code that head an entry."""
    if inspect.isclass(value) and surface.is_ours(value):
        if issubclass(value, enum.Enum):
            return [f"class {name}({value.__base__.__name__})"]
        inits = get_overloads(value.__init__) if inspect.isfunction(value.__init__) else []
        ways = [signature(init, skip_self=True) for init in inits]
        if not ways and (hasattr(value, "_fields") or surface.is_ours(value.__init__)):
            ways = [signature(value if hasattr(value, "_fields") else value.__init__, True)]
        return [wrapped(f"class {name}{way}") for way in ways or [""]]
    if callable(value) and (surface.is_ours(value) or isinstance(value, functools.partial)):
        return [wrapped(name + signature(getattr(value, "_traced_function", value)))]
    shown = re.sub(r"\b(typing|warploom)\.([a-z_]+\.)*|ForwardRef", "", repr(value))
    return [wrapped(name if "<" in shown else f"{name} = {shown}")]


def signature(function, skip_self=False):
    """Spell a signature with its annotations, but for those that say nothing."""
    whole = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=annotation(each.annotation),
            default=each.default
            if each.default is each.empty
            else surface.Verbatim(surface.constant(each.default)),
        )
        for index, each in enumerate(whole.parameters.values())
        if not (skip_self and index == 0 and each.name in ("self", "cls"))
    ]
    return str(inspect.Signature(parameters, return_annotation=annotation(whole.return_annotation)))


def annotation(text):
    is_telling = isinstance(text, str) and text not in ("Any", "None", "object")
    return surface.Verbatim(text) if is_telling else inspect.Parameter.empty


def wrapped(line):
    """Break a long line after its commas."""
    joined = re.sub(r"(?<!,) ", "\0", line)
    lines = textwrap.fill(joined, 88, subsequent_indent="    ", break_long_words=False)
    return lines.replace("\0", " ")


def spellings():
    yield "## Modules of `cutlass`"
    yield "Besides the names of the module of warploom with the same path, these have more."
    rows = [
        f"| `{f'cutlass.{name}'.rstrip('.')}` | "
        + ", ".join(f"`{f'warploom.{source}'.rstrip('.')}`" for source in sources)
        + " |"
        for name, sources in sorted(SOURCES.items())
        if sources
    ]
    yield "\n".join(["| Module | Has all of |", "|---|---|", *rows])


def commands(group, prefix):
    for name, command in sorted(getattr(group, "commands", {}).items()):
        yield f"## `{prefix} {name}`"
        yield inspect.cleandoc(command.help)
        for parameter in command.params:
            flags = [
                f if f[0] == "-" else f.upper() for f in parameter.opts + parameter.secondary_opts
            ]
            default = getattr(parameter.default, "value", parameter.default)
            shown = (
                f" The default is `{default}`." if type(default) in (int, str) and default else ""
            )
            yield ", ".join(f"`{flag}`" for flag in flags) + f"\n:   {parameter.help}{shown}"
        yield from commands(command, f"{prefix} {name}")
