"""Translates the statements that touch memory, or other threads."""

from __future__ import annotations

from collections.abc import Callable

from ...hw.spaces import RANK_SHIFT, SHARED_WINDOW, Space
from ...ir import PRED, S32, U32, U64, Constant, Value
from .. import async_copy, barrier, collective, execution, fence, mbarrier
from ..atomic import Atomic, Reduce
from ..conversion import convert, pack, unpack
from ..debug import Trap
from ..instruction import Instruction
from ..logic import Compare, Not, ShiftRight, Xor
from ..memory import (
    CreatePolicy,
    FromGeneric,
    Load,
    MapToBlock,
    Prefetch,
    Store,
    StoreBulk,
    ToGeneric,
)
from ..special import SharedBase
from ..spelling import SCOPES
from ..tensor_map import PrefetchTensorMap
from .statement import Statement
from .syntax import UnknownPtx, integer

_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
OPERATIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
ON_MBARRIER = "mbarrier::complete_tx::bytes"


def skip_hints(s: Statement) -> None:
    """The simulator has no caches."""
    if s.flag("L2::cache_hint"):
        s.operands.pop(-2 if "cp_mask" in s.qualifiers else -1)
    while s.prefixed("L1::") or s.prefixed("L2::"):
        pass


def shared_address(s: Statement, space: Space) -> Value:
    """Use up an address in `space`, which may be generic, and return it as a shared one."""
    address = s.read_address(space.address_type)
    return FromGeneric(Space.SHARED)(address) if space is Space.GENERIC else address


def _load_or_store(s: Statement) -> None:
    skip_hints(s)
    if s.flag("bulk"):
        s.flag("weak")
        StoreBulk()(shared_address(s, s.space()), s.read(U64))
        s.operand()  # The value is always 0.
        return
    space, (format, length) = s.space(), s.vector()
    type = format.word
    if s.flag("async"):
        s.flag("weak")
        s.flag("cluster")
        s.choice([ON_MBARRIER])
        copy = async_copy.StoreAsync(type, length)
        copy(shared_address(s, space), *s.read_vector(type), shared_address(s, space))
        return
    s.option(_CACHE_OPERATORS)
    order = s.option(_ORDERS, "weak")
    form = (space, type, length, "mmio" if s.flag("mmio") else order, s.option(SCOPES))
    if s.opcode == "st":
        Store(*form)(s.read_address(space.address_type), *s.read_vector(type))
    else:
        load = Load(*form, non_coherent=s.flag("nc"))
        s.write_all(s.operand(), load(s.read_address(space.address_type)))


def _atomic(s: Statement) -> None:
    skip_hints(s)
    s.flag("noftz")
    if "b128" in s.qualifiers:
        raise UnknownPtx("`.b128` is not known here")
    space, (format, length) = s.space(), s.vector()
    order, scope = s.option(_ORDERS, "relaxed"), s.option(SCOPES, "gpu")
    # Without an mbarrier, nothing can tell an asynchronous reduction from one that is soon done.
    if s.flag("async") and s.flag(ON_MBARRIER):
        reduce = async_copy.ReduceAsync(s.choice(OPERATIONS), format.type)
        reduce(shared_address(s, space), s.read(format.type), shared_address(s, space))
        return
    step = 2 if length > 1 and format.word.bits == 16 else 1  # A vector of halves goes in pairs.
    is_packed = format.length * step == 2
    update = (Atomic if s.opcode == "atom" else Reduce)(
        space, s.choice(OPERATIONS), format.type, order, scope, is_packed, length // step
    )
    target = s.operand() if update.result_types else None
    address, values = s.read_address(space.address_type), []
    while s.operands:
        values += s.read_vector(format.word)
    if step == 2:
        values = [pack(values[at : at + 2]) for at in range(0, len(values), 2)]
    old = update(address, *values)
    if target:
        words = [old] if isinstance(old, Value) else old
        s.write_all(target, [part for word in words for part in unpack(word, format.word)])


def _prefetch(s: Statement) -> None:
    if s.flag("tensormap"):
        s.flag("param", "const")
        PrefetchTensorMap()(s.read_address(U64))
    else:
        level = s.choice(("L1", "L2", "L2::evict_last", "L2::evict_normal"))[:2]
        Prefetch(s.space(), level)(s.read_address(U64))


def _apply_priority(s: Statement) -> None:
    s.choice(["L2::evict_normal"])
    Prefetch(s.space())(s.read_address(U64))  # Both are hints to a cache that isn't simulated.
    s.operand()


def _create_policy(s: Statement) -> None:
    s.choice(("fractional", "range"))
    s.flag("global")
    s.type()
    policy = CreatePolicy(s.prefixed("L2::") or "", s.prefixed("L2::") or "evict_unchanged")
    del s.operands[1:]  # The fraction or the range is a hint as well.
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


def _block_rank(s: Statement) -> None:
    s.space()
    type, target = s.type(), s.operand()
    s.write(target, ShiftRight(U32)(convert(s.read(type), U32), RANK_SHIFT))


def _is_in_space(s: Statement) -> None:
    space, target = s.space(), s.operand()
    if space is Space.GENERIC:
        raise UnknownPtx("this state space is not known")
    address = s.read(U64)
    base: Value = Constant(U64, SHARED_WINDOW)
    bits = 32
    if space is Space.SHARED:
        bits, base = RANK_SHIFT, ToGeneric(space)(SharedBase()())
    is_shared = Compare(U64, "==")(ShiftRight(U64)(Xor(U64)(address, base), bits), 0)
    s.write(target, is_shared if space.is_shared else Not(PRED)(is_shared))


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
        kind = s.choice(("async", "alias", "async::generic", "tensormap::generic"))
        if kind == "async::generic":
            s.choice(("sync_restrict::shared::cta", "sync_restrict::shared::cluster"))
            s.choice(["cluster"])
            fence.RestrictedProxyFence(s.choice(("release", "acquire")))()
        elif kind != "tensormap::generic":
            fence.ProxyFence(kind, s.space())()
        elif s.choice(("release", "acquire")) == "release":
            fence.TensorMapRelease(s.choice(SCOPES))()
        else:
            fence.TensorMapAcquire(s.choice(SCOPES))(s.read_address(U64))
            s.operand()  # The size is always 128.
    elif s.opcode == "membar":
        fence.Fence("sc", s.choice(("cta", "gl", "sys")).replace("gl", "gpu"))()
    else:
        shared_only = bool(s.prefixed("sync_restrict::shared::"))
        fence.Fence(s.option(("sc", *_ORDERS), "acq_rel"), s.choice(SCOPES), shared_only)()


def _mbarrier(s: Statement) -> None:
    s.choice(["b64"])
    space, order, scope = s.space(), s.option(_ORDERS), s.option(SCOPES, "cta")
    remote = space is Space.SHARED_CLUSTER
    instruction: Instruction
    if arrival := s.option(("arrive", "arrive_drop")):
        target, expects = s.operand(), s.flag("expect_tx")
        counts = len(s.operands) == 2 and not expects
        instruction = mbarrier.MbarrierArrive(
            *(remote, counts, expects, order or "release", scope, arrival == "arrive_drop"),
            no_complete=s.flag("noComplete"),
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
        case _ if s.flag("f32"):
            operation = s.choice(("min", "max"))
            instruction = collective.FloatWarpReduce(operation, s.flag("abs"), s.flag("NaN"))
        case _:
            instruction = collective.WarpReduce(s.choice(OPERATIONS), s.type())
    s.apply(instruction)


def _active_mask(s: Statement) -> None:
    s.type()
    s.apply(collective.ActiveMask())


def _set_max_registers(s: Statement) -> None:
    for qualifier in ("sync", "aligned", "u32"):
        s.choice([qualifier])
    execution.SetMaxRegisters(integer(s.operand()), s.choice(("inc", "dec")) == "inc")()


def _performance_event(s: Statement) -> None:
    number = integer(s.operand())
    execution.PerformanceEvent(number if s.flag("mask") else 1 << min(number, 16))()


def _sleep(s: Statement) -> None:
    s.type()
    s.apply(execution.Sleep())


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    **dict.fromkeys(("ld", "ldu", "st"), _load_or_store),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    **dict.fromkeys(("fence", "membar"), _fence),
    **dict.fromkeys(("elect", "shfl", "vote", "match", "redux"), _collective),
    **dict.fromkeys(("prefetch", "prefetchu"), _prefetch),
    **dict.fromkeys(("exit", "ret"), lambda s: s.apply(execution.ExitThread())),
    "applypriority": _apply_priority,
    "getctarank": _block_rank,
    "isspacep": _is_in_space,
    "createpolicy": _create_policy,
    "cvta": _convert_address,
    "mapa": _map_address,
    "mbarrier": _mbarrier,
    "activemask": _active_mask,
    "setmaxnreg": _set_max_registers,
    "nanosleep": _sleep,
    "brkpt": lambda s: s.apply(execution.Breakpoint()),
    "pmevent": _performance_event,
    "griddepcontrol": lambda s: s.apply(execution.GridDependency(s.choice(s.qualifiers))),
    "trap": lambda s: s.apply(Trap("inline PTX ran `trap`")),
}
