"""Translates asynchronous copies, and the statements that edit their tensor maps."""

from __future__ import annotations

from collections.abc import Callable

from ...hw.spaces import Space
from ...ir import PRED, S32, U16, U32, U64, Value
from .. import async_copy, bulk_copy
from ..instruction import Instruction
from ..logic import Select
from ..spelling import SCOPES
from ..tensor_map import PublishTensorMap, ReplaceInTensorMap
from .effects import ON_MBARRIER, OPERATIONS, shared_address, skip_hints
from .statement import Statement
from .syntax import integer, split


def _copy(s: Statement) -> None:
    s.choice(["async"])
    if s.flag("bulk"):
        _bulk(s)
    elif s.flag("commit_group"):
        async_copy.CopyAsyncCommit()()
    elif s.flag("wait_all"):
        async_copy.CopyAsyncWait(None)()
    elif s.flag("wait_group"):
        async_copy.CopyAsyncWait(integer(s.operand()))()
    elif s.flag("mbarrier") and s.flag("arrive") and s.flag("b64"):
        async_copy.CopyAsyncArrive(not s.flag("noinc"))(shared_address(s, s.space()))
    else:
        skip_hints(s)
        destination = shared_address(s, s.space())
        source, size = s.read_address(s.space().address_type), integer(s.operand())
        copy = async_copy.CopyAsync(size, s.choice(("ca", "cg")), has_source_size=True)
        last = s.operand() if s.operands else str(size)
        register = s.register(last.removeprefix("!"))
        if register and register.type is PRED:
            copy(destination, source, Select(S32)(s.value_of(last, PRED), 0, size))
        else:
            copy(destination, source, s.value_of(last, S32))


def _bulk(s: Statement) -> None:
    skip_hints(s)
    if s.flag("commit_group"):
        bulk_copy.BulkCommit()()
    elif s.flag("wait_group"):
        bulk_copy.BulkWait(integer(s.operand()), s.flag("read"))()
    elif s.flag("prefetch"):
        _prefetch(s)
    else:
        s.choice((ON_MBARRIER, "bulk_group"))
        reduction = s.choice(OPERATIONS) if s.flag("reduce") else None
        destination, source, multicast = s.space(), s.space(), s.flag("multicast::cluster")
        if not s.flag("tensor"):
            _run(s, destination, source, multicast, reduction)
        elif destination.is_shared and not reduction:
            _tensor_load(s, multicast)
        else:
            rank, im2col, scatters = _box_form(s, "im2col_no_offs", "tile::scatter4")
            store = bulk_copy.TensorStore(rank, im2col, reduction=reduction, four_rows=scatters)
            store(*_box(s), s.read_address(U32))


def _run(
    s: Statement, destination: Space, source: Space, multicast: bool, reduction: str | None
) -> None:
    s.flag("noftz")
    reach = Space.SHARED_CLUSTER if destination.is_shared else destination
    type = s.type() if reduction else None
    copy = bulk_copy.BulkCopy(
        reach, source, multicast, reduction=reduction, type=type, has_byte_mask=s.flag("cp_mask")
    )
    operands = [s.read_address(space.address_type) for space in (destination, source)]
    operands += [s.read(S32), *([s.read_address(U32)] if destination.is_shared else [])]
    _emit(s, copy, operands)


def _tensor_load(s: Statement, multicast: bool) -> None:
    rank, im2col, gathers = _box_form(s, "im2col", "tile::gather4")
    group = int(s.prefixed("cta_group::") or 1)
    load = bulk_copy.TensorLoad(rank, im2col, False, multicast, group, four_rows=gathers)
    operands = [s.read_address(U32), *_box(s), s.read_address(U32)]
    _emit(s, load, operands + (s.read_vector(U16) if im2col else []))


def _prefetch(s: Statement) -> None:
    s.choice(["L2"])
    s.choice(["global"])
    if s.flag("tensor"):
        rank, im2col, gathers = _box_form(s, "im2col", "tile::gather4")
        prefetch = bulk_copy.TensorPrefetch(rank, im2col, four_rows=gathers)
        prefetch(*_box(s), *(s.read_vector(U16) if im2col else []))
    else:
        bulk_copy.BulkPrefetch()(s.read_address(U64), s.read(S32))


def _box_form(s: Statement, im2col: str, four_rows: str) -> tuple[int, bool, bool]:
    """Use up the rank and the mode, given how this statement spells the modes."""
    mode = s.option(("tile", im2col, four_rows))
    rank = int(s.choice(f"{rank}d" for rank in range(1, 6))[0])
    return rank, mode == im2col, mode == four_rows


def _box(s: Statement) -> list[Value]:
    """Use up an operand such as `[map, {x, y}]`."""
    s.insert_operands(split(s.operand()[1:-1]))
    return [s.read(U64), *s.read_vector(S32)]


def _emit(s: Statement, instruction: Instruction, operands: list[Value]) -> None:
    """Emit an instruction whose further operands are the statement's next."""
    instruction(*operands, *s.read_all(instruction.operand_types[len(operands) :]))


def _tensor_map(s: Statement) -> None:
    if s.flag("cp_fenceproxy"):
        for qualifier in ("global", "shared::cta", "tensormap::generic", "release", "sync"):
            s.choice([qualifier])
        s.choice(["aligned"])
        PublishTensorMap(s.choice(SCOPES))(s.read_address(U64), s.read_address(U32))
        s.operand()  # The size is always 128.
        return
    for choices in (["replace"], ["tile"], ["b1024"], ["b32", "b64"]):
        s.choice(choices)
    space, field = s.space(), s.choice(s.qualifiers)
    address = s.read_address(space.address_type)
    immediate = None if field in ("global_address", "rank") else integer(s.operand())
    _emit(s, ReplaceInTensorMap(space, field, immediate), [address])


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {"cp": _copy, "tensormap": _tensor_map}
