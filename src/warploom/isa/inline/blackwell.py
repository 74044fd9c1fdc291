"""Translates the statements of tcgen05 and of cluster launch control."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...ir import PRED, S32, U16, U32, U64
from .. import tcgen05, tensor_memory
from ..launch_control import CancelledBlock, IsCancelled, TryCancel
from .effects import ON_MBARRIER, shared_address
from .statement import Statement
from .syntax import integer


def _group(s: Statement) -> int:
    return int(s.choice(("cta_group::1", "cta_group::2"))[-1])


def _matching(s: Statement, pattern: str) -> str:
    return s.choice(each for each in s.qualifiers if re.fullmatch(pattern, each))


def _manage(s: Statement, action: str) -> None:
    if action == "relinquish_alloc_permit":
        tensor_memory.RelinquishTmem(_group(s))()
        return
    s.choice(["b32"])
    if action == "alloc":
        tensor_memory.AllocateTmem(_group(s))(shared_address(s, s.space()), s.read(S32))
    else:
        s.apply(tensor_memory.FreeTmem(_group(s)))


def _transfer(s: Statement, action: str) -> None:
    shape, repeat = _matching(s, r"\d+x\d+b(x2)?"), int(_matching(s, r"x\d+")[1:])
    reduces, type = s.flag("red"), s.type()
    target, reduced = s.operand() if action == "ld" else "", s.operand() if reduces else ""
    address = s.read_address(U32)
    offset = integer(s.operand()) if shape == "16x32bx2" else None
    if reduces:
        reduction = (s.choice(("min", "max")), s.flag("abs"), s.flag("NaN"))
        load = tensor_memory.LoadReduceTmem(shape, repeat, False, offset, type, *reduction)
        *registers, extremum = load(address)
        s.write_all(target, registers)
        s.write(reduced, extremum)
    elif target:
        s.write_all(
            target, tensor_memory.LoadTmem(shape, repeat, s.flag("pack::16b"), offset)(address)
        )
    else:
        store = tensor_memory.StoreTmem(shape, repeat, s.flag("unpack::16b"), offset)
        store(address, *s.read_vector(U32))


def _scale_block(s: Statement, kind: str) -> int | None:
    if not s.flag("block_scale"):
        return None
    s.flag("block32", "scale_vec::1X" if kind == "mxf8f6f4" else "scale_vec::2X")
    return 16 if s.flag("block16", "scale_vec::4X") else 32


def _mma(s: Statement) -> None:
    kind, sparse = _matching(s, "kind::.*").removeprefix("kind::"), s.flag("sp")
    block, operands = _scale_block(s, kind), [s.read_address(U32)]
    a_in_tmem = s.next_starts_with("[")
    operands += [s.read_address(U32) if a_in_tmem else s.read(U64), s.read(U64)]
    if sparse:
        operands.append(s.read_address(U32))
    operands.append(s.read(U32))
    operands += [s.read_address(U32) for _ in range(2 if block else 0)]
    masks = s.read_vector(U32) if s.next_starts_with("{") else []
    operands += [s.read(PRED), *masks]
    if s.flag("ws"):
        buffer, _, usage = (s.prefixed("collector::b") or "0").partition("::")
        mma = tcgen05.Umma(
            kind,
            _group(s),
            a_in_tmem,
            sparse,
            collector=usage or None,
            b_buffer=int(buffer),
            masks_columns=bool(s.operands),
        )
        mma(*operands, *s.read_all([U64] * len(s.operands)))
        return
    d_shift = integer(s.operand()) if s.operands else 0
    modifiers = (bool(masks), d_shift, s.prefixed("collector::a::"), s.flag("ashift"))
    tcgen05.Umma(kind, _group(s), a_in_tmem, sparse, block, *modifiers)(*operands)


def _copy(s: Statement) -> None:
    multicast = s.option(("warpx2::02_13", "warpx2::01_23", "warpx4"))
    source = s.choice(("b4x16_p64", "b6x16_p32")) if s.flag("b8x16") else None
    copy = tcgen05.CopyToTmem(_matching(s, r"\d+x\d+b"), _group(s), multicast, source)
    copy(s.read_address(U32), s.read(U64))


def _commit(s: Statement) -> None:
    s.choice(["mbarrier::arrive::one"])
    s.choice(["b64"])
    commit = tcgen05.UmmaCommit(_group(s), s.flag("multicast::cluster"))
    commit(shared_address(s, s.space()), *s.read_all([U16] if commit.multicast else []))


def _tcgen05(s: Statement) -> None:
    if side := s.prefixed("fence::"):
        tcgen05.ThreadSyncFence(side.removesuffix("_thread_sync"))()
    elif s.flag("shift"):
        s.choice(["down"])
        tcgen05.ShiftTmem(_group(s))(s.read_address(U32))
    elif action := s.option(("mma", "cp", "commit")):
        {"mma": _mma, "cp": _copy, "commit": _commit}[action](s)
    else:
        s.choice(["sync"])
        s.choice(["aligned"])
        if what := s.prefixed("wait::"):
            tensor_memory.WaitTmem(what)()
        elif action := s.option(("ld", "st")):
            _transfer(s, action)
        else:
            _manage(s, s.choice(("alloc", "dealloc", "relinquish_alloc_permit")))


def _query_cancel(s: Statement) -> None:
    s.choice(["b128"])
    s.format()
    target, response = s.operand(), s.read_vector(U64)
    if s.flag("is_canceled"):
        s.write(target, IsCancelled()(*response))
    elif axis := s.prefixed("get_first_ctaid::"):
        s.write(target, CancelledBlock(axis)(*response))
    else:
        s.choice(["get_first_ctaid"])
        s.choice(["v4"])
        # The fourth element is unspecified.
        s.write_all(target, [CancelledBlock(axis)(*response) for axis in "xyzz"])


def _launch_control(s: Statement) -> None:
    if s.flag("query_cancel"):
        _query_cancel(s)
        return
    for qualifier in ("try_cancel", "async", ON_MBARRIER, "b128"):
        s.choice([qualifier])
    space = s.space()
    TryCancel(s.flag("multicast::cluster::all"))(shared_address(s, space), shared_address(s, space))


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    "tcgen05": _tcgen05,
    "clusterlaunchcontrol": _launch_control,
}
