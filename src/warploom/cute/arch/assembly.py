"""Inline PTX, for the instructions that have no function of their own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ...frontend.numeric import SCALARS, Boolean, Numeric, as_numeric, from_ir, to_ir
from ...frontend.user_op import public_op
from ...ir import F32, F64, PRED, U16, U32, U64, Constant, Type, Value, integer_type
from ...isa.conversion import bitcast, convert
from ...isa.inline import PLACEHOLDER, InlinePtx
from ..pointer import Pointer, check_dtype

_REGISTERS = {"b": PRED, "c": U16, "h": U16, "r": U32, "l": U64, "f": F32, "d": F64}
_OUTPUT = re.compile(r"([=+])&?([bchrlfd])")
_NAMED = re.compile(r"\{\$(rw|r|w)(\d+)\}")


@public_op
def inline_asm(
    result_types: type[Numeric] | Sequence[type[Numeric]] | None,
    operands: Sequence[Any],
    text: str,
    constraints: str,
    *,
    has_side_effects: bool = True,
) -> Any:
    """Emit PTX that is written as LLVM's inline assembly is.

    The result is None, one number or a tuple of them, as `result_types` is None, a type or a
    sequence. `operands` are numbers and pointers. In `text`, `$0` or `${0}` is the first of the
    results, which the operands follow, and `$$` is a dollar sign.

    `constraints` has an item for each: `=` and a register's letter for a result (b, h, r, l, f or
    d); a letter for an operand, `n` or `i` for a constant, or the number of the result that starts
    with its value. A `+` result starts with the next operand, which has no item or number of its
    own. Clobbers such as `~{memory}` count as side effects. Text that has none, and touches
    neither memory nor other threads, is dropped if it is unused and shared if it is repeated.
    """
    several = isinstance(result_types, Sequence)
    dtypes: list[Any] = [*result_types] if isinstance(result_types, Sequence) else [result_types]
    dtypes = [] if result_types is None else dtypes
    items = [item.strip() for item in constraints.split(",") if item.strip()]
    outputs = [match for item in items if (match := _OUTPUT.fullmatch(item))]
    named = [item for item in items[len(outputs) :] if not item.startswith("~")]
    updated = [str(number) for number, output in enumerate(outputs) if output[1] == "+"]
    if (len(outputs), len(updated + named)) != (len(dtypes), len(operands)):
        raise ValueError(
            f"the constraints {constraints!r} are for {len(outputs)} results and "
            f"{len(updated + named)} operands, but there are {len(dtypes)} and {len(operands)}"
        )
    registers = tuple(_REGISTERS[output[2]] for output in outputs)
    inputs: list[Value] = []
    prologue, spellings = "", []
    for item, operand in zip(updated + named, operands):
        name = f"${{{len(registers) + len(inputs)}}}"
        if item in ("n", "i"):
            name = _immediate(_value_of(operand))
        elif item in _REGISTERS:
            inputs.append(_into(_REGISTERS[item], operand))
        elif item.isdigit() and int(item) < len(registers):
            register = registers[int(item)]
            inputs.append(_into(register, operand))
            prologue += (
                f"mov.{'pred' if register is PRED else f'b{register.bits}'} ${item}, {name}; "
            )
            name = f"${{{item}}}"
        else:
            raise ValueError(f"{item!r} in {constraints!r} is not a constraint of an operand")
        spellings.append(name)
    names = [*(f"${{{number}}}" for number in range(len(registers))), *spellings[len(updated) :]]
    instruction = InlinePtx(
        prologue + _renumbered(text, names),
        registers,
        tuple(value.type for value in inputs),
        bool(has_side_effects) or "~" in constraints,
    )
    made = instruction(*inputs)
    results = tuple(map(_out_of, [made] if isinstance(made, Value) else made or [], dtypes))
    return results if several else results[0] if results else None


@public_op
def inline_ptx(
    ptx_code: str,
    *,
    write_only_types: Sequence[type[Numeric]] | None = None,
    read_only_args: Sequence[Any] | None = None,
    read_write_args: Sequence[Any] | None = None,
    predicate: Any = None,
) -> Any:
    """Emit PTX whose registers are chosen from the types, in the lanes where `predicate` holds.

    `{$w0}`, `{$r0}` and `{$rw0}` are the first result, argument that is read, and argument that
    is updated; `$0`, `$1`, ... count the updated ones, the results and the read ones in that
    order. Returns the results and then the updated values: None, one number or a tuple.
    """
    updated = [as_numeric(argument) for argument in read_write_args or ()]
    dtypes: list[Any] = [*map(type, updated), *(write_only_types or ())]
    read = list(read_only_args or ())
    starts = {"rw": 0, "w": len(updated), "r": len(dtypes)}
    counts = {"rw": len(updated), "w": len(dtypes) - len(updated), "r": len(read)}

    def number(match: re.Match[str]) -> str:
        if int(match[2]) >= counts[match[1]]:
            raise ValueError(f"inline PTX uses {match[0]}, but has {counts[match[1]]} of that kind")
        return f"${{{starts[match[1]] + int(match[2])}}}"

    text = _NAMED.sub(number, ptx_code)
    for dtype in dtypes:
        check_dtype(dtype)
    items = [
        ("+" if index < len(updated) else "=") + _letter(dtype.ir_type)
        for index, dtype in enumerate(dtypes)
    ]
    if predicate is not None:
        guard = f"${len(dtypes) + len(read)}"
        read.append(Boolean(predicate))
        if re.fullmatch(r"\s*\w[^;]*;\s*", text):
            text = f"@{guard} {text}"
        else:
            text = f"@!{guard} bra not_taken;\n{text}\nnot_taken:\n"
    items += [_letter(_value_of(argument).type) for argument in read]
    made = inline_asm(dtypes, [*updated, *read], text, ",".join(items))
    results = made[len(updated) :] + made[: len(updated)]
    return results[0] if len(results) == 1 else results or None


def _letter(type: Type) -> str:
    if type in (F32, F64):
        return "f" if type is F32 else "d"
    return {1: "b", 8: "h", 16: "h", 32: "r", 64: "l"}[type.bits]


def _renumbered(text: str, names: list[str]) -> str:
    def rename(match: re.Match[str]) -> str:
        number = match[1] or match[2]
        if number and int(number) >= len(names):
            raise ValueError(f"inline PTX uses {match[0]}, but has only {len(names)} operands")
        return names[int(number)] if number else match[0]

    # Each statement of inline PTX has a scope of its own, so its labels are unique already.
    return PLACEHOLDER.sub(rename, text.replace("${:uid}", "0"))


def _value_of(operand: Any) -> Value:
    if isinstance(operand, Pointer):
        _ = operand.space  # A pointer to registers has no address.
        return operand.address_of()
    if not isinstance(operand, SCALARS):
        raise TypeError(f"inline PTX takes numbers and pointers, not {type(operand).__name__}")
    value: Value = as_numeric(operand).ir
    return value


def _immediate(value: Value) -> str:
    if not isinstance(value, Constant):
        raise TypeError("the constraints 'n' and 'i' need a number that is known while compiling")
    if value.type in (F32, F64):
        digits = f"{value.type.encode(value.number):0{value.type.bits // 4}X}"
        return f"0{_letter(value.type)}{digits}"
    return str(value.type.encode(value.number) if value.type.is_float else int(value.number))


def _into(register: Type, operand: Any) -> Value:
    """Return an operand in a register. Floats keep their bits, and integers their value."""
    if register.is_float and not isinstance(operand, Numeric | Pointer):
        return Constant(register, operand)
    value = _value_of(operand)
    if not (value.type.is_float or register.is_float):
        if isinstance(operand, Pointer) and value.type.bits > register.bits:
            raise TypeError(f"a pointer to {operand.memspace} needs the constraint 'l'")
        return convert(value, register)
    if value.type.bits < register.bits and not register.is_float:
        return convert(bitcast(value, integer_type(value.type.bits)), register)
    _check_width(register, value.type)
    return bitcast(value, register)


def _out_of(register: Value, dtype: type[Numeric]) -> Any:
    check_dtype(dtype)
    type = dtype.ir_type
    if type.packed_bits < type.bits:
        raise TypeError(
            f"a result can't be one {dtype}; take an integer, and bitcast a vector of it"
        )
    if not (type.is_float or register.type.is_float):
        return dtype.wrap(to_ir(from_ir(register), dtype))
    if type.bits < register.type.bits and not register.type.is_float:
        register = convert(register, integer_type(type.bits))
    _check_width(register.type, type)
    return dtype.wrap(bitcast(register, type))


def _check_width(register: Type, type: Type) -> None:
    if register.bits != type.bits:
        raise TypeError(f"a {type} does not fit the constraint {_letter(register)!r}")
