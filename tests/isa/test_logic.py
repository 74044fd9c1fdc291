"""Bitwise operations, shifts, comparisons and selection."""

import operator

from isa.agreement import FLOATS, INTEGERS, Case, check

from warploom.ir import F32, F64, PRED
from warploom.isa.logic import And, Compare, Not, Or, Select, ShiftLeft, ShiftRight, Xor

RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def _shifted(shift, type):
    return lambda a, count: shift(a, count if 0 <= count < type.bits else type.bits)


def test_bitwise_operations_and_shifts(device):
    cases = [Case(Not(PRED), operator.not_)]
    for type in (PRED, *INTEGERS):
        cases += [Case(And(type), operator.and_), Case(Or(type), operator.or_)]
        cases.append(Case(Xor(type), operator.xor))
    for type in INTEGERS:
        cases.append(Case(Not(type), operator.invert))
        cases.append(Case(ShiftLeft(type), _shifted(operator.lshift, type)))
        cases.append(Case(ShiftRight(type), _shifted(operator.rshift, type)))
    check(device, cases)


def test_comparisons_and_selection(device):
    cases = [
        Case(Compare(type, relation), getattr(operator, name))
        for type in (*INTEGERS, F32, F64)
        for relation, name in RELATIONS.items()
    ]
    cases += [
        Case(Select(type), lambda c, a, b: a if c else b) for type in (PRED, *INTEGERS, *FLOATS)
    ]
    check(device, cases)
