"""`cute.printf` and `cute.print_tensor`: output at run time, from the host or from a kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum
from typing import Any

from .. import ir
from .. import layout as algebra
from ..errors import CompileError
from ..frontend.control.branches import only_if
from ..frontend.control.parts import is_number
from ..frontend.immutable import Immutable
from ..frontend.numeric import (
    Float64,
    Int32,
    Int64,
    Numeric,
    Uint64,
    dtype_of,
    is_dynamic,
)
from ..frontend.text import Field, Interpolated
from ..frontend.user_op import public_op
from ..isa.debug import MAX_PRINTED_VALUES, Print
from ..layout import ComposedLayout, Layout, ScaledBasis, Swizzle, pretty_str
from .loops import for_each_index
from .pointer import Pointer, short_name
from .ssa import TensorSSA
from .storage import AddressSpace
from .tensor import Tensor, make_rmem_tensor

_FLAGS = r"[-+ #0]*\d*(?:\.\d+)?"
_BRACES = re.compile(rf"%%|\{{(?::(?P<flags>{_FLAGS})(?P<letter>[dxXofFeEgG]))?\}}")
_BRACES_OR_C = re.compile(
    rf"{_BRACES.pattern}|%(?P<c_flags>{_FLAGS})(?:hh?|ll?|[zjt])?(?P<c_letter>[diuxXocfFeEgGsp])"
)
_SPEC = re.compile(rf"(?P<align>[<>]?)(?P<flags>{_FLAGS})(?P<letter>[dxXofFeEgG]?)")
_INDENT = " " * len("tensor(")
_NULLABLE = (AddressSpace.gmem, AddressSpace.generic)
_MOST_UNROLLED = 256  # A larger tensor is printed by loops.


class _Output:
    """Gathers text and run-time numbers into as few calls of C's `printf` as it can."""

    def __init__(self) -> None:
        ir.current("printing at run time")
        self._format = ""
        self._operands: tuple[ir.Value, ...] = ()

    def flush(self) -> None:
        if self._format:
            Print(self._format, tuple(value.type for value in self._operands))(*self._operands)
        self._format, self._operands = "", ()

    def text(self, text: str) -> None:
        # C would end the format at a NUL.
        self._format += text.replace("%", "%%").replace("\0", "\\0")

    def excerpt(self, text: str, start: int = 0, end: int | None = None) -> None:
        """Add a slice of some text, with the values of its fields if it is an f-string."""
        for field in text.fields if isinstance(text, Interpolated) else ():
            if start <= field.start and (end is None or field.end <= end) and _can_print(field):
                self.text(text[start : field.start])
                self._field(field)
                start = field.end
        self.text(text[start:end])

    def _field(self, field: Field) -> None:
        if not field.spec:
            self.value(field.value)
        elif is_number(field.value) and (spec := _SPEC.fullmatch(field.spec)):
            flags = ("-" if spec["align"] == "<" else "") + spec["flags"].removeprefix("-")
            is_general = "." in flags and not spec["letter"]
            self.number(field.value, flags, "g" if is_general else spec["letter"])
        else:
            raise CompileError(
                f"printf can't format a run-time {type(field.value).__name__} as {field.spec!r}",
                "a number takes a sign, a width, a precision and one of d x o f e g",
            )

    def number(self, x: Any, flags: str = "", letter: str = "") -> None:
        """Add a number as a C conversion does, by default the one for its type."""
        dtype = dtype_of(x)
        letter = letter or ("f" if dtype.is_float else "d")
        kind: type[Numeric]
        if letter in "fFeEgG":
            kind, length = Float64, ""
        elif dtype.is_float:
            raise CompileError(f"%{letter} prints an integer, not a {dtype}", "use %f or {}")
        else:
            letter = "u" if letter in "di" and not dtype.signed else letter
            is_long = dtype.width == 64 and letter != "c"
            kind, length = (Int64, "ll") if is_long else (Int32, "")
        # Its bare value is converted, so that printing brings no double arithmetic with it.
        conversion, value = f"%{flags}{length}{letter}", kind(x.ir if isinstance(x, Numeric) else x)
        if not is_dynamic(value):
            self.text(Print(conversion, (kind.ir_type,)).render(value.value))
            return
        if len(self._operands) == MAX_PRINTED_VALUES:
            self.flush()
        self._format += conversion
        self._operands += (value.ir,)

    def value(self, x: Any) -> None:
        """Add anything that `{}` prints."""
        if is_number(x):
            self.number(x)
        elif isinstance(x, tuple | list):
            self.text("(")
            for index, item in enumerate(x):
                self.text("," if index else "")
                self.text("_") if item is None else self.value(item)
            self.text(")")
        elif isinstance(x, Layout | ComposedLayout | ScaledBasis | Swizzle):
            self._notation(x)
        elif isinstance(x, Pointer):
            self._pointer(x)
        elif isinstance(x, Tensor | TensorSSA):
            _TensorPrinter(self, x).flat()
        elif isinstance(x, str):
            self.excerpt(x if isinstance(x, Interpolated) else str(x))
        elif x is None or isinstance(x, type | Enum):
            self.text(str(x))
        else:
            raise CompileError(
                f"printf can't print a {type(x).__name__}",
                "it takes numbers, text, tuples, layouts, pointers and tensors",
            )

    def address(self, pointer: Pointer) -> None:
        self.text("0x")
        self.number(Uint64(pointer.address), "016", "x")

    def _pointer(self, pointer: Pointer) -> None:
        self.text("raw_ptr(")
        self.address(pointer)
        self.text(f": {short_name(pointer.dtype)}, {pointer.memspace}, align<{pointer.alignment}>")
        self.text(f", {pointer.swizzle})" if pointer.swizzle else ")")

    def _notation(self, x: Any) -> None:
        leaves: list[Any] = []

        def mark(leaf: Any) -> str:
            leaves.append(leaf)
            return "\0"

        first, *rest = pretty_str(x, mark).split("\0")
        self.text(first)
        for leaf, text in zip(leaves, rest, strict=True):
            self.number(leaf)
            self.text(text)


def _can_print(field: Field) -> bool:
    """Whether there is more to show at run time than Python's own text."""
    return not isinstance(field.value, Immutable) or isinstance(
        field.value, Numeric | Pointer | Tensor | TensorSSA
    )


class _TensorPrinter:
    """Adds a tensor to an output, in one of three forms."""

    def __init__(self, output: _Output, tensor: Tensor | TensorSSA) -> None:
        if isinstance(tensor, TensorSSA):
            values, tensor = tensor, make_rmem_tensor(tensor.shape, tensor.dtype)
            tensor.store(values)
        self._output, self._tensor = output, tensor
        modes = range(algebra.rank(tensor.shape))
        self._extents = [algebra.size(tensor.shape, mode=[mode]) for mode in modes]
        self._size = algebra.size(tensor.shape)
        output.value(tensor.iterator)
        output.text(" o ")
        output.value(tensor.layout)

    def flat(self) -> None:
        """Add the elements in the order of their indices."""
        self._output.text(" = \n  ( ")
        count, start = self._size, self._tensor.iterator
        if is_dynamic(count) and isinstance(start, Pointer) and start.memspace in _NULLABLE:
            count *= type(count)(start.address != 0)  # A null pointer has only a layout to show.
        self._each(count, ", ", lambda index: self._output.value(self._tensor[index]))
        self._output.text(" )")

    def nested(self) -> None:
        """Add matrices of the first two modes, in brackets for each further one."""
        self._output.text(f", data=\n{_INDENT}")
        rank = len(self._extents)
        if rank == 1:
            self._each(self._size, f",\n{_INDENT}", lambda index: self._row(1, lambda _: index))
        else:
            self._block(rank - 1, ())

    def listed(self, coord: tuple[Any, ...] = ()) -> None:
        """Add a line for each coordinate that starts with `coord`, the last mode fastest."""
        if len(coord) < len(self._extents):
            self._each(self._extents[len(coord)], "", lambda at: self.listed((*coord, at)))
            return
        self._output.text("\t")
        self._output.value(coord)
        self._output.text("= ")
        self._output.value(self._tensor[coord if len(coord) > 1 else coord[0]])
        self._output.text("\n")

    def _block(self, mode: int, outer: tuple[Any, ...]) -> None:
        indent = _INDENT + " " * (len(outer) + 1)
        self._output.text("[")
        if mode > 1:
            separator = f",\n\n{indent}"
            self._each(
                self._extents[mode], separator, lambda at: self._block(mode - 1, (at, *outer))
            )
        else:
            rows, columns = self._extents[:2]
            self._each(rows, f",\n{indent}", lambda i: self._row(columns, lambda j: (i, j, *outer)))
        self._output.text("]")

    def _row(self, count: Any, coord_of: Callable[[Any], Any]) -> None:
        def element(index: Any) -> None:
            value = self._tensor[coord_of(index)]
            if is_number(value) and dtype_of(value).signed:
                self._output.number(value, " ")
            else:
                self._output.text(" ")
                self._output.value(value)
            self._output.text(", ")

        self._output.text("[")
        self._each(count, "", element)
        self._output.text("]")

    def _each(self, count: Any, separator: str, add: Callable[[Any], None]) -> None:
        output = self._output
        if not is_dynamic(self._size) and self._size <= _MOST_UNROLLED:
            for index in range(count):
                output.text(separator if index else "")
                add(index)
            return

        def step(index: Any) -> None:
            if separator:
                with only_if(index > 0):
                    output.text(separator)
                    output.flush()
            add(index)
            output.flush()

        output.flush()
        for_each_index(count, step)


@public_op
def printf(*args: Any, end: str | None = None) -> None:
    """Print when the program runs, once for each thread that gets here.

    A first argument that is text is the format. In it `{}` stands for any number, tuple, layout,
    pointer or tensor, and `{:.2f}` or C's `%.2f` for a number. Where the braces use up the
    arguments, a `%` is just text. Without a format, the arguments are joined by commas.
    An f-string of a `jit` function or a kernel shows its run-time values too.
    The line is ended unless the format ends it, or `end` says what follows instead.

    CUDA takes 32 run-time numbers at a time; other threads may print between those calls.
    """
    if not args:
        raise TypeError("printf needs something to print")
    format, values = (args[0], args[1:]) if isinstance(args[0], str) else ("", args)
    format = format or ", ".join(["{}"] * len(values))
    output, position = _Output(), 0
    arguments = iter(values)
    for field in _fields(format, len(values)):
        output.excerpt(format, position, field.start())
        position = field.end()
        output.text("%") if field[0] == "%%" else _fill(output, field, next(arguments))
    output.excerpt(format, position)
    output.text(end if end is not None else "" if format.endswith("\n") else "\n")
    output.flush()


def _fields(format: str, count: int) -> list[re.Match[str]]:
    """Return the places in a format that stand for its `count` arguments, and each `%%`."""
    if count == 0:
        return list(re.finditer("%%", format))
    for pattern in (_BRACES, _BRACES_OR_C):
        fields = list(pattern.finditer(format))
        places = sum(field[0] != "%%" for field in fields)
        if places == count:
            return fields
    raise CompileError(
        f"the format {format!r} has places for {places} of printf's {count} arguments"
        if places < count
        else f"the format {format!r} has {places} places, but printf has only {count} to fill them",
        "write {} for each argument, and %% for a percent sign",
    )


def _fill(output: _Output, field: re.Match[str], value: Any) -> None:
    groups = field.groupdict()
    flags = groups["flags"] or groups.get("c_flags") or ""
    letter = groups["letter"] or groups.get("c_letter")
    if letter is None:
        output.value(value)
    elif letter == "s" and isinstance(value, Interpolated) and not flags:
        output.excerpt(value)
    elif letter == "s" and isinstance(value, str):
        output.text(f"%{flags}s" % value)
    elif letter == "p" and isinstance(value, Pointer):
        output.address(value)
    elif letter not in "sp" and is_number(value):
        output.number(value, flags, letter)
    else:
        wanted = {"s": "text", "p": "a pointer"}.get(letter, "a number")
        raise CompileError(
            f"{field[0]} prints {wanted}, not a {type(value).__name__}", "{} prints anything"
        )


@public_op
def print_tensor(tensor: Tensor | TensorSSA, *, verbose: bool = False) -> None:
    """Print a tensor when the program runs: in rows, or if `verbose` with each coordinate."""
    if not isinstance(tensor, Tensor | TensorSSA):
        raise TypeError(f"print_tensor takes a tensor, not a {type(tensor).__name__}")
    output = _Output()
    output.text("tensor(")
    printer = _TensorPrinter(output, tensor)
    if verbose:
        output.text(", data= (\n")
        printer.listed()
    else:
        printer.nested()
    output.text(")\n")
    output.flush()
