"""Breaks each piece of a shipped kernel's synchronisation in turn, in its traced IR.

Every mutant must break a rule under some schedule, unless `_excuse` argues that it is harmless.
Those must pass together under all the schedules, with the right result: less synchronisation hides
no fault. `pytest -s` lists the verdicts.
"""

import linecache
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from attention_reference import attend, inputs
from gemms import BF16, matrices, poisoned, product, stand_in

import warploom
from warploom import SimulationError, cute, ir, simulator
from warploom.hw.spaces import Space
from warploom.isa.barrier import BarrierArrive, BarrierSync, ClusterArrive, ClusterWait, WarpSync
from warploom.isa.bulk_copy import BulkCommit, BulkWait
from warploom.isa.execution import GridDependency
from warploom.isa.fence import MbarrierInitFence, ProxyFence
from warploom.isa.instruction import Collective, Instruction
from warploom.isa.label import Activity
from warploom.isa.logic import Xor
from warploom.isa.mbarrier import MbarrierArrive, MbarrierInit, MbarrierWait
from warploom.isa.memory import Load, Store
from warploom.isa.tcgen05 import UmmaCommit
from warploom.isa.tensor_memory import FreeTmem, WaitTmem
from warploom.isa.wgmma import WgmmaCommit, WgmmaFence, WgmmaWait
from warploom.kernels.attention import backward
from warploom.kernels.attention.config import ForwardConfig
from warploom.kernels.attention.forward import Sm90Attention
from warploom.kernels.attention.problem import AttentionKind, AttentionProblem, Window
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.kernels.gemm.sm100 import Sm100Config, Sm100Gemm
from warploom.simulator import translate

# One cluster does all the tiles, so each ring goes round and each warpgroup has a second tile.
PROBLEMS = {
    "cluster": (Sm90Config(), (512, 256, 192)),
    "ping-pong": (Sm90Config(64, 128, 1, 1, ping_pong=True, stages=2), (256, 128, 192)),
}
BACKWARD_KEYS = {"backward": 128, "backward of wide heads": 64}
_ALONE = "by itself, "  # Such a mutant is not harmless together with the others.
TCGEN05 = (UmmaCommit, WaitTmem, FreeTmem)
SYNCHRONISATION = (
    *(MbarrierInit, MbarrierInitFence, MbarrierWait, MbarrierArrive),
    *(WarpSync, BarrierSync, BarrierArrive, ClusterArrive, ClusterWait),
    *(WgmmaFence, WgmmaCommit, WgmmaWait, ProxyFence, BulkCommit, BulkWait),
    *TCGEN05,
)


class Mutant(NamedTuple):
    """A kernel in which the `replacement` stands for one op of a block."""

    block: ir.Block
    op: ir.Op
    change: str
    replacement: list[ir.Op]

    def __str__(self):
        place = f"op {self.block.ops.index(self.op)} of its block, from {self.op.location}"
        return f"{self.op.operation.name} {self.change} ({place})"

    @contextmanager
    def applied(self):
        ops, at = self.block.ops, self.block.ops.index(self.op)
        self.block.ops = [*ops[:at], *self.replacement, *ops[at + 1 :]]
        try:
            yield
        finally:
            self.block.ops = ops


def _mutants(block) -> Iterator[Mutant]:
    for op in block.ops:
        for change, replacement in _changes(block, op):
            yield Mutant(block, op, change, replacement)
        for inner in op.blocks:
            yield from _mutants(inner)


def _by_source(mutants):
    """The store of a piece is traced many times, and no one problem reaches every copy."""
    groups = {}
    for index, mutant in enumerate(mutants):
        op = mutant.op
        is_store = op.location is not None and op.location.filename.endswith("stores.py")
        key = (op.location.line, op.operation, mutant.change) if is_store else index
        groups.setdefault(key, []).append(mutant)
    return list(groups.values())


def _changes(block, op):
    def made(operation, *operands):
        new = ir.Op(operation, operands, op.location)
        new.results = tuple(ir.Value(type, block, new) for type in operation.result_types)
        return new

    def counting(difference):
        address, count = op.operands
        return [made(op.operation, address, ir.Constant(ir.S32, count.number + difference))]

    if isinstance(op.operation, SYNCHRONISATION) or op.operation == GridDependency("wait"):
        yield "removed", []
    match op.operation:
        case MbarrierInit():
            yield "with one arrival more", counting(1)
            if op.operands[1].number > 1:
                yield "with one arrival fewer", counting(-1)
        case MbarrierWait():
            flipped = made(Xor(ir.S32), op.operands[1], ir.Constant(ir.S32, 1))
            yield (
                "on the other phase",
                [flipped, made(op.operation, op.operands[0], *flipped.results)],
            )
        case MbarrierArrive(expects_bytes=expects_bytes):
            yield "done twice", [op, made(op.operation, *op.operands)]
            if expects_bytes:
                yield "with 16 bytes more", counting(16)
                yield "with 16 bytes fewer", counting(-16)
        case UmmaCommit():
            yield "done twice", [op, made(op.operation, *op.operands)]
        case WgmmaWait(pending) | BulkWait(pending):
            yield "for one group fewer", [made(replace(op.operation, pending=pending + 1))]
        case ProxyFence():
            yield "on global memory", [made(ProxyFence(space=Space.GLOBAL))]


def _excuse(mutant, kernel):
    """Return why a mutant is harmless, or None if it is not."""
    if "attention_backward" in kernel.name and (excuse := _excuse_in_backward(mutant, kernel)):
        return excuse
    if mutant.change != "removed":
        return None
    operation, ops = mutant.op.operation, mutant.block.ops
    later = [op.operation for op in ops[ops.index(mutant.op) + 1 :]]
    if isinstance(operation, WarpSync) and _meets_anyway(mutant.op, kernel):
        return "another .sync instruction makes the same lanes meet, with no access in between"
    if isinstance(operation, MbarrierInitFence) and not any(
        isinstance(each, ClusterArrive) for each in later
    ):
        return "the fence serves a relaxed cluster barrier, and bar.sync publishes by itself"
    is_in_tail = isinstance(operation, MbarrierWait) and not _is_in_a_loop(mutant.op, kernel)
    if is_in_tail and any(isinstance(each, MbarrierWait) for each in later):
        return "stages are released in order, so the wait for the last implies those before it"
    return _excuse_in_attention(mutant)


def _excuse_in_attention(mutant):
    op = mutant.op
    if op.location is None or not op.location.filename.endswith("forward.py"):
        return None
    source = linecache.getline(op.location.filename, op.location.line)
    if isinstance(op.operation, WarpSync) and "q.release()" in source:
        return "only WGMMAs read Q, and the whole warp has waited for them"
    return None


def _excuse_in_backward(mutant, kernel):
    op, calls, location = mutant.op, set(), mutant.op.location
    while location is not None:
        calls.add(linecache.getline(location.filename, location.line).strip())
        location = location.caller
    if isinstance(op.operation, BulkWait) and any("store.store(" in x for x in calls):
        return "nothing was stored from this buffer before"
    if isinstance(op.operation, WgmmaFence) and any(".issue_dk(" in x for x in calls):
        return "the fence before dQ came after dS was written"
    if isinstance(op.operation, WgmmaFence) and any(".issue_dq(" in x for x in calls):
        return _ALONE + "an earlier fence came after the last step's dQ was read"
    later = mutant.block.ops[mutant.block.ops.index(op) :]
    is_early = any(isinstance(x.operation, BarrierSync) for x in later)
    if isinstance(op.operation, WarpSync) and "q.release()" in calls and is_early:
        return "the other warpgroup releases Q only after the barrier that all these lanes reach"
    is_once = not _is_in_a_loop(op, kernel) and mutant.change == "removed"
    is_wait = isinstance(op.operation, MbarrierWait)
    if is_once and ("kv.release()" in calls or (is_wait and "operand.acquire()" in calls)):
        return "K and V are loaded only once"
    inits = [x for x in kernel.body.walk() if isinstance(x.operation, MbarrierInit)]
    if op is inits[1] and mutant.change == "with one arrival more":
        return "nothing waits for the release of K and V"
    return None


def _is_a_turn(op):
    """Attention's warpgroups take turns only for speed. Without one, it may or may not hang."""
    return op.operation == BarrierSync(has_count=True)


def _meets_anyway(sync, kernel):
    """Whether the nearest op with an effect, on either side, is a `.sync` instruction too."""
    effects = [
        op
        for op in kernel.body.walk()
        if isinstance(op.operation, Instruction) and not isinstance(op.operation, Activity)
        if op.operation.effect in (ir.Effect.READS, ir.Effect.WRITES)
    ]
    at = effects.index(sync)
    return any(isinstance(effects[at + side].operation, Collective) for side in (-1, 1))


def _is_in_a_loop(op, kernel):
    loops = [each for each in kernel.body.walk() if isinstance(each.operation, ir.For | ir.Loop)]
    return any(op in loop.blocks[0].walk() for loop in loops)


@cute.kernel
def _make_operand(a):
    a[0, 0, 0] = a[0, 0, 0]


class Subject:
    """The GEMM, launched after a kernel that it depends on."""

    def __init__(self, config, sizes, monkeypatch):
        gemm, self._machine = Sm90Gemm, {}
        if isinstance(config, Sm100Config):
            gemm, self._machine = Sm100Gemm, {"arch": "sm_100a", "multiprocessors": 1}

        @cute.jit
        def program(a, b, c):
            _make_operand(a).launch()
            gemm(config)(a, b, c, 1)

        self._watch_launches(monkeypatch)
        m, n, k = sizes
        self._operands = matrices(m, k), matrices(n, k, seed=1), poisoned(m, n, dtype=BF16)
        self._expected = product(*self._operands[:2]).astype(BF16)
        with warploom.simulate(**self._machine):
            self._program = cute.compile(program, *map(stand_in, self._operands))

    def _watch_launches(self, monkeypatch):
        def launch_afresh(kernel, *arguments, launch=simulator.launch):
            if "finish_dq" not in kernel.name:
                self.kernel = kernel  # Translations are kept by identity.
            return launch(self._copies.setdefault(kernel, copy(kernel)), *arguments)

        self._copies = {}
        monkeypatch.setattr(simulator, "launch", launch_afresh)
        # What comes before the mutated op is translated to the same text.
        monkeypatch.setattr(translate, "compile", cache(compile), raising=False)

    def finding(self, *mutants, schedules=None):
        """Return the error of the first schedule that has one. The others' results are checked."""
        with ExitStack() as stack:
            for mutant in mutants:
                stack.enter_context(mutant.applied())
            self._copies = {}
            return self._first_error(simulator.SCHEDULES[:schedules])

    def _first_error(self, schedules):
        *_, c = self._operands
        for seed, schedule in enumerate(schedules):
            c[...] = np.nan
            try:
                with warploom.simulate(seed=seed, schedule=schedule, **self._machine):
                    self._program(*self._operands)
            except SimulationError as error:
                return error
            assert c.tobytes() == self._expected.tobytes(), "a wrong result went unreported"
        return None


class AttentionSubject(Subject):
    """One CTA takes four tiles from the counter, with whole steps and masked ones at both ends."""

    def __init__(self, monkeypatch):
        kind = AttentionKind(warploom.BFloat16, 16, Window(40, 0))
        attention = Sm90Attention(ForwardConfig(2, 16, 16), kind)

        @cute.kernel
        def make_operand(q):
            q[0, 0, 0, 0] = q[0, 0, 0, 0]

        @cute.jit
        def program(q, k, v, counter, out):
            make_operand(q).launch()
            attention(q, k, v, out, 0.25, 1, counter=counter)

        self._watch_launches(monkeypatch)
        q, k, v = inputs((1, 4), (1, 66), heads=(4, 1), size=16)
        self._operands, self._machine = (q, k, v, np.ones(4, np.uint8), np.zeros_like(q)), {}
        with warploom.simulate():
            tensors = [cute.runtime.from_dlpack(x, assumed_align=16) for x in self._operands]
            self._program = cute.compile(program, *tensors)
            self._program(*self._operands)
        self._expected = self._operands[-1].copy()
        want = attend(q[0], k[0], v[0], window=kind.window)[0]
        np.testing.assert_allclose(self._expected[0].astype(float), want, atol=0.02)


class BackwardSubject(Subject):
    """Its result is the workspace, whose FP32 dQ shows the order of the additions.

    With a `tile_n` of 64, a CTA's warpgroups have tasks of their own.
    """

    def __init__(self, queries, keys, tile_n, monkeypatch, is_deterministic=False):
        kind, config = AttentionKind(warploom.BFloat16, 32), backward.BackwardConfig(32, 64, tile_n)
        whole = backward.BackwardKind(kind, is_deterministic=is_deterministic)
        attention = backward.Sm90AttentionBackward(config, whole)

        @cute.jit
        def program(q, k, v, lse, dk, dv, dq, workspace):
            attention(q, k, v, q, q, lse, dk, dv, dq, 0.25, workspace)

        self._watch_launches(monkeypatch)
        q, k, v = inputs((1, queries), (1, keys), size=32)
        size = backward.workspace_bytes(AttentionProblem(kind, 1, 1, 1, queries, keys), config)
        lse = attend(q[0], k[0], v[0], 0.25)[1][None].astype(np.float32)
        workspace = np.full(size // 4, np.nan, np.float32)
        self._operands, self._machine = (q, k, v, lse, +k, +v, +q, workspace), {}
        with warploom.simulate():
            tensors = [cute.runtime.from_dlpack(x, assumed_align=16) for x in self._operands]
            self._program = cute.compile(program, *tensors)
            self._program(*self._operands)
        self._expected = self._operands[-1].copy()


@pytest.mark.parametrize("form", [*PROBLEMS, "attention", *BACKWARD_KEYS])
@pytest.mark.sampled(1)
def test_each_mutant_is_caught_or_harmless(form, monkeypatch, request):
    if form in BACKWARD_KEYS:
        if not request.config.getoption("--every-config"):
            pytest.skip("it takes a minute, and runs with --every-config")
        keys = BACKWARD_KEYS[form]
        subject = BackwardSubject(193, keys, keys, monkeypatch)  # One CTA takes four steps.
    elif form in PROBLEMS:
        subject = Subject(*PROBLEMS[form], monkeypatch)
    else:
        subject = AttentionSubject(monkeypatch)
    assert subject.finding(schedules=1) is None
    kernel, caught, survivors, harmless = subject.kernel, [], [], []
    for mutant, *copies in _by_source(_mutants(kernel.body)):
        if form == "attention" and _is_a_turn(mutant.op):
            error = subject.finding(mutant)  # Without an error, it checks the result.
            print(f"{mutant}: {error.rule if error else 'the turns guard no memory'}")
        elif excuse := _excuse(mutant, kernel):
            print(f"{mutant}: {excuse}")
            if excuse.startswith(_ALONE):
                assert subject.finding(mutant) is None
            else:
                harmless += mutant, *copies
        elif error := subject.finding(mutant, *copies):
            print(f"{mutant}: {error.rule}")
            caught.append(error.rule)
            assert len(str(error).splitlines()) < 25, error
            assert "warploom/kernels/" in str(error).replace("\\", "/"), error
        else:
            survivors.append(f"{mutant} survives")
    assert not survivors, "\n".join(survivors)
    assert subject.finding(*{x.op: x for x in harmless}.values()) is None
    assert len(caught) >= 50
    assert not {"unsupported", "work-limit"} & set(caught)


@pytest.mark.slow
def test_the_turns_at_dq_fix_the_order_of_its_additions(monkeypatch):
    """The additions are atomic, so no rule needs the turns' fences. Only the bits show an order."""
    subject = BackwardSubject(4, 129, 64, monkeypatch, is_deterministic=True)
    assert subject.finding() is None

    def without(is_wanted):
        blocks = [block for op in subject.kernel.body.walk() for block in op.blocks]
        (mutant,) = [Mutant(x, op, "removed", []) for x in blocks for op in x.ops if is_wanted(op)]
        return subject.finding(mutant)

    def has_order(op, order):
        return isinstance(op.operation, Load | Store) and op.operation.order == order

    def is_the_wait(op):
        is_loop = isinstance(op.operation, ir.Loop)
        return is_loop and any(has_order(x, "acquire") for x in op.blocks[0].walk())

    assert without(lambda op: has_order(op, "release")).rule == "endless-spin"
    with pytest.raises(AssertionError, match="a wrong result"):
        without(is_the_wait)


def test_blackwells_commits_and_waits_are_all_needed(monkeypatch):
    subject = Subject(Sm100Config(64, use_clc=True, stages=2), (256, 192, 64), monkeypatch)
    assert subject.finding() is None
    kernel, caught = subject.kernel, set()
    for mutant in list(_mutants(kernel.body)):
        operation = mutant.op.operation
        is_steady_wait = isinstance(operation, MbarrierWait) and _is_in_a_loop(mutant.op, kernel)
        if isinstance(operation, TCGEN05) or (is_steady_wait and mutant.change == "removed"):
            error = subject.finding(mutant)
            assert error, f"{mutant} survives"
            caught.add(error.rule)
    assert caught >= {"async-race", "barrier-lapped", "deadlock", "tmem-leak"}
