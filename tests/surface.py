"""Lists warploom's public names and signatures. `make surface` writes them to `surface.txt`.

The listing comes from warploom's own source alone, so that it is the same with every version of
Python and of the other packages. Annotations are left out.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import sys
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import get_overloads

import typer

import warploom
from warploom.cli import app
from warploom.compat.spellings import SOURCES

LISTING = Path(__file__).with_suffix(".txt")
PACKAGE = Path(warploom.__file__).parent
# Modules whose `__all__` is for warploom's own use, with all that lies under them.
INTERNAL = (
    "cli", "codegen", "frontend", "ir", "isa", "kernels", "machine", "runtime", "simulator",
    "cute.nvgpu.modes", "cute.raw", "experimental.task_scheduling.verifier", "torch.functional",
    "operators.autotuning", "operators.calls", "operators.providers.cutedsl.gemm",
)  # fmt: skip
# What the manual names in those, and the classes of what public functions return.
DOCUMENTED = {
    "frontend.compiled": ["CompiledFunction"],
    "frontend.jit": ["Compiler", "JitFunction"],
    "frontend.kernel": ["KernelCall", "KernelFunction"],
    "kernels.fusion": ["Fusion"],
    "operators.autotuning": ["Timing"],
    "runtime": ["CompiledKernel", "CudaError", "expose"],
    "simulator": ["Options", "SimulationWarning", "Timeline", "Traffic"],
}
# Members that warploom's packages share with each other, by the class that defines them.
SHARED = {
    "CompiledFunction": "build run",
    "CompiledKernel": "compile",
    "Decorated": "annotations bind body is_kernel location signature symbol",
    "JitFunction": "specialise",
    "KernelFunction": "is_kernel trace",
    "Numeric": "ir wrap",
    "NumericMeta": "ir_type",
    "Option": "flag",
    "Pointer": "address address_of array byte_of column_of space",
    "ProductArguments": "bound_epilogue",
    "SymInt": "dynamic",
    "Tensor": "view",
    "TensorWrapper": "laid_out passed_as read_as view",
    "Timeline": "instruction launch mark note_access note_barrier",
    "Traffic": "count",
    "TypedNumber": "ir",
    "WorkQueue": "current_tile is_fetched start_walk",
    "range": "bounds counter_type static",
    "struct": "buffers",
}
PLUMBING = (
    "__array_function__", "__copy__", "__deepcopy__", "__hash__", "__init__",
    "__init_subclass__", "__post_init__", "__reduce__", "__repr__", "__str__",
)  # fmt: skip


def public_names():
    """Yield each public name in full, with its value. Shorter names come first."""
    found = {f"warploom.{name}": names for name, names in DOCUMENTED.items()}
    for path in PACKAGE.rglob("*.py"):
        inner = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        is_internal = f"{inner}.".startswith(tuple(f"{name}." for name in INTERNAL))
        if not is_internal and "\n__all__ = " in path.read_text("utf-8"):
            name = f"warploom.{inner}".removesuffix(".__init__")
            found[name] = importlib.import_module(name).__all__
    for module in sorted(found, key=lambda name: (".compat" in name, name.count("."), name)):
        for name in sorted(found[module]):
            yield f"{module}.{name}", getattr(importlib.import_module(module), name)


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("warploom")


def constant(value):
    """Spell a default or a constant, if it has a spelling that no version changes."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value) is tuple:
        return f"({', '.join(map(constant, value))}{',' * (len(value) == 1)})"
    if isinstance(value, type) and is_ours(value):
        return value.__name__
    return repr(value) if value is None or type(value) in (bool, int, float, str) else "..."


class Verbatim(str):
    __repr__ = str.__str__


def signature(function):
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=parameter.default
            if parameter.default is parameter.empty
            else Verbatim(constant(parameter.default)),
        )
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters))


@cache
def class_definitions(module):
    tree = ast.parse(Path(sys.modules[module].__file__).read_text("utf-8"))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def declared_names(cls):
    """Return what the text of a class defines or annotates, and what it assigns on `self`."""
    definition = class_definitions(cls.__module__).get(cls.__name__)
    names = {name for name in vars(cls) if not name.startswith("_")}
    for statement in definition.body if definition else ():
        is_function = isinstance(statement, ast.FunctionDef)
        names |= {statement.name} if is_function else set()
        for node in ast.walk(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                if isinstance(node, ast.Name) and not is_function:
                    names.add(node.id)
                elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                    names.add(node.attr)
    return names - {*SHARED.get(cls.__name__, "").split(), *PLUMBING}


def members(cls, known):
    """Yield a line for each member, but for those of a base that is listed itself."""
    listed = {base for other in cls.__mro__[1:] if id(other) in known for base in other.__mro__}
    owners = [base for base in cls.__mro__ if is_ours(base) and base not in listed]
    if any(base.__name__ == "Trait" for base in owners):
        return  # Programs name these classes, but only atoms look inside.
    for name in sorted(set().union(*map(declared_names, owners))):
        member = inspect.getattr_static(cls, name, None)
        function = getattr(member, "__func__", getattr(member, "_traced_function", member))
        is_function = inspect.isfunction(function)
        if name[0] == "_" and not (is_function and name.endswith("__")):
            continue
        if issubclass(cls, enum.Enum) and name in cls.__members__:
            yield f"{name} = {constant(cls[name].value)}"
        elif is_function:
            yield name + signature(function)
        elif isinstance(member, property | cached_property) or constant(member) in ("...", "None"):
            yield name
        else:
            yield f"{name} = {constant(member)}"


def class_headings(cls, known):
    """Return a line for each way to call a class."""
    bases = [b for b in cls.__mro__[1:-1] if id(b) in known or b.__module__ == "builtins"]
    direct = [b.__name__ for b in bases if not any(b in other.__mro__[1:] for other in bases)]
    if issubclass(cls, enum.Enum):
        ways = [""]
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        ways = [signature(cls)]
    elif inspect.isfunction(cls.__init__) and is_ours(cls.__init__):
        inits = get_overloads(cls.__init__) or [cls.__init__]
        ways = [signature(init.__get__(cls)) for init in inits]
    else:
        ways = [""]
    return [f"{way}: class" + (f" of {', '.join(direct)}" if direct else "") for way in ways]


def names_listing():
    values = dict(public_names())
    known = {}  # The first name of each class and function.
    for name, value in values.items():
        if is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value)):
            known.setdefault(id(value), name)
    for name, value in values.items():
        if known.get(id(value), name) != name:
            yield f"{name} is {known[id(value)]}"
        elif isinstance(value, ModuleType):
            yield f"{name}: module"
        elif id(value) not in known:
            yield name if constant(value) == "..." else f"{name} = {constant(value)}"
        elif inspect.isclass(value):
            yield from (name + heading for heading in class_headings(value, known))
            yield from (f"{name}.{line}" for line in members(value, known))
            if is_ours(type(value)) and not is_ours(type(value.__base__)):
                yield from (f"{name}.{line}" for line in members(type(value), known))
        else:
            yield name + signature(value)


def spellings_listing():
    for name, sources in sorted(SOURCES.items()):
        for source in sources:
            yield f"{f'cutlass.{name}'.rstrip('.')} has all of {f'warploom.{source}'.rstrip('.')}"


def commands_listing(group, prefix):
    for name, command in sorted(getattr(group, "commands", {}).items()):
        yield f"{prefix} {name}"
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{prefix} {name} {flag if flag.startswith('-') else flag.upper()}"
        yield from commands_listing(command, f"{prefix} {name}")


def listing():
    """Return one line for each thing that a program may rely on."""
    commands = commands_listing(typer.main.get_command(app), "$ warploom")
    return list(dict.fromkeys([*names_listing(), *spellings_listing(), *commands]))


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in listing()), "utf-8")
