"""Translates the statements that touch memory, or other threads."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...ir import E4M3, E5M2, F32, PRED, S32, U32, U64, Value
from .. import async_copy, barrier, bulk_copy, collective, execution, fence, matrix, mbarrier, wgmma
from ..atomic import Atomic, Reduce
from ..conversion import convert
from ..debug import Trap
from ..instruction import Instruction
from ..logic import Select
from ..memory import (
    CreatePolicy,
    FromGeneric,
    Load,
    MapToBlock,
    Prefetch,
    Space,
    Store,
    ToGeneric,
)
from ..spelling import SCOPES
from ..tensor_map import PrefetchTensorMap
from .statement import Statement
from .syntax import UnknownPtx, integer, split

_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
_OPERATIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
ON_MBARRIER = "mbarrier::complete_tx::bytes"


def _length(s: Statement) -> int:
    return int(s.option(("v2", "v4"), "v1")[1:])


def _skip_hints(s: Statement) -> None:
    """The simulator has no caches."""
    if s.flag("L2::cache_hint"):
        s.operands.pop()
    while s.prefixed("L1::") or s.prefixed("L2::"):
        pass


def shared_address(s: Statement, space: Space) -> Value:
    """Use up an address in `space`, which may be generic, and return it as a shared one."""
    address = s.read_address(space.address_type)
    return FromGeneric(Space.SHARED)(address) if space is Space.GENERIC else address


def _load_or_store(s: Statement) -> None:
    if s.flag("async"):
        s.flag("weak")
        s.choice([ON_MBARRIER])
        space, copy = s.space(), async_copy.StoreAsync(s.type(), _length(s))
        copy(shared_address(s, space), *s.read_vector(copy.type), shared_address(s, space))
        return
    _skip_hints(s)
    s.option(_CACHE_OPERATORS)
    space, type = s.space(), s.type()
    form = (space, type, _length(s), s.option(_ORDERS, "weak"), s.option(SCOPES))
    if s.opcode == "st":
        Store(*form)(s.read_address(space.address_type), *s.read_vector(type))
    else:
        load = Load(*form, non_coherent=s.flag("nc"))
        s.write_all(s.operand(), load(s.read_address(space.address_type)))


def _atomic(s: Statement) -> None:
    _skip_hints(s)
    s.flag("noftz")
    space, format = s.space(), s.format()
    order, scope = s.option(_ORDERS, "relaxed"), s.option(SCOPES, "gpu")
    update = (Atomic if s.opcode == "atom" else Reduce)(
        space, s.choice(_OPERATIONS), format.type, order, scope, format.length == 2, _length(s)
    )
    target = s.operand() if update.result_types else None
    operands = [s.read_address(space.address_type)]
    while s.operands:
        operands += s.read_vector(update.word)
    old = update(*operands)
    if target:
        s.write_all(target, old)


def _prefetch(s: Statement) -> None:
    if s.flag("tensormap"):
        PrefetchTensorMap()(s.read_address(U64))
    else:
        level = s.choice(("L1", "L2", "L2::evict_last", "L2::evict_normal"))[:2]
        Prefetch(s.space(), level)(s.read_address(U64))


def _create_policy(s: Statement) -> None:
    s.choice(["fractional"])
    s.type()
    policy = CreatePolicy(s.prefixed("L2::") or "", s.prefixed("L2::") or "evict_unchanged")
    del s.operands[1:2]  # The fraction is a hint as well.
    s.apply(policy)


def _convert_address(s: Statement) -> None:
    conversion = (FromGeneric if s.flag("to") else ToGeneric)(s.space())
    type, target = s.type(), s.operand()
    address = convert(s.read(type), conversion.operand_types[0])
    s.write(target, convert(conversion(address), type))


def _map_address(s: Statement) -> None:
    mapping, type, target = MapToBlock(s.space()), s.type(), s.operand()
    address = convert(s.read(type), mapping.space.address_type)
    s.write(target, convert(mapping(address, s.read(S32)), type))


def _copy(s: Statement) -> None:
    s.choice(["async"])
    if s.flag("bulk"):
        _bulk_copy(s)
    elif s.flag("commit_group"):
        async_copy.CopyAsyncCommit()()
    elif s.flag("wait_all"):
        async_copy.CopyAsyncWait(None)()
    elif s.flag("wait_group"):
        async_copy.CopyAsyncWait(integer(s.operand()))()
    elif s.flag("mbarrier") and s.flag("arrive") and s.flag("b64"):
        async_copy.CopyAsyncArrive(not s.flag("noinc"))(shared_address(s, s.space()))
    else:
        _skip_hints(s)
        destination = shared_address(s, s.space())
        source, size = s.read_address(s.space().address_type), integer(s.operand())
        copy = async_copy.CopyAsync(size, s.choice(("ca", "cg")), has_source_size=True)
        last = s.operand() if s.operands else str(size)
        register = s.register(last.removeprefix("!"))
        if register and register.type is PRED:
            copy(destination, source, Select(S32)(s.value_of(last, PRED), 0, size))
        else:
            copy(destination, source, s.value_of(last, S32))


def _bulk_copy(s: Statement) -> None:
    if s.flag("commit_group"):
        bulk_copy.BulkCommit()()
        return
    if s.flag("wait_group"):
        bulk_copy.BulkWait(integer(s.operand()), s.flag("read"))()
        return
    _skip_hints(s)
    s.choice((ON_MBARRIER, "bulk_group"))
    destination, source, multicast = s.space(), s.space(), s.flag("multicast::cluster")
    copy: Instruction
    if s.flag("tensor"):
        s.flag("tile")
        rank = int(s.choice(f"{rank}d" for rank in range(1, 6))[0])
        loads, group = destination.is_shared, int(s.prefixed("cta_group::") or 1)
        copy = (
            bulk_copy.TensorLoad(rank, multicast=multicast, cta_group=group)
            if loads
            else bulk_copy.TensorStore(rank)
        )
        operands = [s.read_address(U32)] if loads else []
        tensor_map, coordinates = split(s.operand()[1:-1])
        s.operands[:0] = [tensor_map, coordinates]
        operands += [s.read(U64), *s.read_vector(S32), s.read_address(U32)]
    else:
        reach = Space.SHARED_CLUSTER if destination.is_shared else destination
        copy = bulk_copy.BulkCopy(reach, source, multicast)
        operands = [s.read_address(space.address_type) for space in (destination, source)]
        operands += [s.read(S32), *([s.read_address(U32)] if destination.is_shared else [])]
    copy(*operands, *s.read_all(copy.operand_types[len(operands) :]))


def _barrier(s: Statement) -> None:
    aligned = s.flag("aligned") or s.opcode == "bar"
    s.flag("cta")
    if s.flag("warp") and s.flag("sync"):
        s.apply(barrier.WarpSync())
    elif s.flag("cluster"):
        relaxed = s.option(("relaxed", "release", "acquire")) == "relaxed"
        arrives = s.choice(("arrive", "wait")) == "arrive"
        s.apply(
            barrier.ClusterArrive(relaxed, aligned) if arrives else barrier.ClusterWait(aligned)
        )
    elif s.flag("red"):
        s.type()
        operation = s.choice(("popc", "and", "or"))
        s.apply(barrier.BarrierReduce(operation, len(s.operands) == 4, aligned))
    elif s.choice(("sync", "arrive")) == "sync":
        s.apply(barrier.BarrierSync(len(s.operands) == 2, aligned))
    else:
        s.apply(barrier.BarrierArrive(aligned))


def _fence(s: Statement) -> None:
    if s.flag("mbarrier_init") and s.flag("release") and s.flag("cluster"):
        fence.MbarrierInitFence()()
    elif s.flag("proxy"):
        kind = s.choice(("async", "alias", "tensormap::generic"))
        if kind != "tensormap::generic":
            fence.ProxyFence(kind, s.space())()
        elif s.choice(("release", "acquire")) == "release":
            fence.TensorMapRelease(s.choice(SCOPES))()
        else:
            fence.TensorMapAcquire(s.choice(SCOPES))(s.read_address(U64))
            s.operand()  # The size is always 128.
    elif s.opcode == "membar":
        fence.Fence("sc", s.choice(("cta", "gl", "sys")).replace("gl", "gpu"))()
    else:
        fence.Fence(s.option(("sc", *_ORDERS), "acq_rel"), s.choice(SCOPES))()


def _mbarrier(s: Statement) -> None:
    s.choice(["b64"])
    space, order, scope = s.space(), s.option(_ORDERS), s.option(SCOPES, "cta")
    remote = space is Space.SHARED_CLUSTER
    instruction: Instruction
    if arrival := s.option(("arrive", "arrive_drop")):
        target, expects = s.operand(), s.flag("expect_tx")
        counts = len(s.operands) == 2 and not expects
        instruction = mbarrier.MbarrierArrive(
            remote, counts, expects, order or "release", scope, arrival == "arrive_drop"
        )
    elif query := s.option(("test_wait", "try_wait")):
        target = s.operand()
        del s.operands[2:3]  # How long it may sleep is a hint.
        instruction = mbarrier.MbarrierTest(
            s.flag("parity"), order or "acquire", scope, query == "try_wait"
        )
    else:
        plain = {
            "init": mbarrier.MbarrierInit(),
            "inval": mbarrier.MbarrierInvalidate(),
            "expect_tx": mbarrier.MbarrierExpect(remote, scope),
            "complete_tx": mbarrier.MbarrierComplete(remote, scope),
        }
        target, instruction = "_", plain[s.choice(plain)]
    result = instruction(shared_address(s, space), *s.read_all(instruction.operand_types[1:]))
    if result:
        s.write(target, result)


def _collective(s: Statement) -> None:
    s.choice(["sync"])
    instruction: Instruction
    match s.opcode:
        case "elect":
            instruction = collective.Elect()
        case "shfl":
            instruction = collective.Shuffle(
                s.choice(("idx", "up", "down", "bfly")), s.type(), "|" in s.operands[0]
            )
        case "vote":
            s.type()
            instruction = collective.Vote(s.choice(("all", "any", "uni", "ballot")))
        case "match":
            instruction = collective.Match(s.choice(("any", "all")), s.type())
        case _:
            instruction = collective.WarpReduce(s.choice(_OPERATIONS), s.type())
    s.apply(instruction)


def _active_mask(s: Statement) -> None:
    s.type()
    s.apply(collective.ActiveMask())


def _matrix_move(s: Statement) -> None:
    for qualifier in ("sync", "aligned", "m8n8", "b16"):
        s.choice([qualifier])
    transpose = s.flag("trans")
    if s.opcode == "movmatrix":
        s.apply(matrix.TransposeMatrix())
        return
    count, space = int(s.choice(("x1", "x2", "x4"))[1]), s.space()
    if s.opcode == "ldmatrix":
        s.write_all(s.operand(), matrix.LoadMatrix(count, transpose)(shared_address(s, space)))
    else:
        matrix.StoreMatrix(count, transpose)(shared_address(s, space), *s.read_vector(U32))


def _mma(s: Statement) -> None:
    for qualifier in ("sync", "aligned", "row", "col"):
        s.choice([qualifier])
    shape = s.choice(each for each in s.qualifiers if re.fullmatch(r"m\d+n\d+k\d+", each))
    m, n, k = map(int, re.findall(r"\d+", shape))
    saturates, accumulator = s.flag("satfinite"), s.type()
    inputs = {"tf32": F32, "e4m3": E4M3, "e5m2": E5M2}
    a, b = (inputs.get(s.option(inputs)) or s.type() for _ in "ab")
    if s.type() is not accumulator:
        raise UnknownPtx("C and D differ in type")
    mma, target = matrix.Mma((m, n, k), a, b, accumulator, saturates), s.operand()
    words = (mma.operand_types[0], mma.operand_types[0], mma.operand_types[-1])
    s.write_all(target, mma(*[value for word in words for value in s.read_vector(word)]))


def _warpgroup(s: Statement) -> None:
    s.choice(["sync"])
    s.choice(["aligned"])
    if s.opcode == "setmaxnreg":
        s.type()
        execution.SetMaxRegisters(integer(s.operand()), s.choice(("inc", "dec")) == "inc")()
    elif s.flag("wait_group"):
        wgmma.WgmmaWait(integer(s.operand()))()
    else:
        (
            wgmma.WgmmaFence
            if s.choice(("fence", "commit_group")) == "fence"
            else wgmma.WgmmaCommit
        )()()


def _sleep(s: Statement) -> None:
    s.type()
    s.apply(execution.Sleep())


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    **dict.fromkeys(("ld", "ldu", "st"), _load_or_store),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    **dict.fromkeys(("fence", "membar"), _fence),
    **dict.fromkeys(("elect", "shfl", "vote", "match", "redux"), _collective),
    **dict.fromkeys(("ldmatrix", "stmatrix", "movmatrix"), _matrix_move),
    **dict.fromkeys(("setmaxnreg", "wgmma"), _warpgroup),
    "prefetch": _prefetch,
    "createpolicy": _create_policy,
    "cvta": _convert_address,
    "mapa": _map_address,
    "cp": _copy,
    "mbarrier": _mbarrier,
    "activemask": _active_mask,
    "mma": _mma,
    "nanosleep": _sleep,
    "griddepcontrol": lambda s: s.apply(execution.GridDependency(s.choice(s.qualifiers))),
    "exit": lambda s: s.apply(execution.ExitThread()),
    "trap": lambda s: s.apply(Trap("inline PTX ran `trap`")),
}
