import numpy as np
import pytest
from machine.support import aligned, block, counting, launch, op, shared, thread, zeros

from warploom import cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa.memory import (
    CreatePolicy,
    FromGeneric,
    Load,
    MapToBlock,
    Prefetch,
    Store,
    ToGeneric,
)

SHAPES = [(ir.U8, 1), (ir.S8, 4), (ir.E4M3, 2), (ir.S16, 1), (ir.BF16, 2), (ir.F16, 4)]
SHAPES += [(ir.S32, 1), (ir.F32, 2), (ir.U32, 4), (ir.F64, 1), (ir.S64, 2)]


def several(values):
    return values if isinstance(values, tuple) else (values,)


@pytest.mark.parametrize("generic", [False, True])
def test_bits_pass_through_shared_memory_unchanged(device, generic):
    @cute.kernel
    def kernel(source, target):
        stage = shared(cute.Uint8, 512)
        for row, (type, count) in enumerate(SHAPES):
            size = type.bytes * count
            outer, inner, start = Space.GLOBAL, Space.SHARED, stage.iterator.address
            if generic:
                outer = inner = Space.GENERIC
                start = op(ToGeneric(Space.SHARED), start)
            values = op(Load(outer, type, count), source.iterator + thread() * size)
            op(Store(inner, type, count), start + (31 - thread()) * size, *several(values))
            arch.sync_warp()
            values = op(Load(inner, type, count), start + thread() * size)
            op(
                Store(outer, type, count),
                target.iterator + (row * 512 + thread() * size),
                *several(values),
            )
            arch.sync_warp()

    source = aligned(np.random.default_rng(0).integers(0, 256, 512, np.uint8))
    target = zeros((len(SHAPES), 512), np.uint8)
    launch(device, kernel, source, target)
    for row, (type, count) in zip(target, SHAPES):
        size = 32 * type.bytes * count
        assert (row[:size].reshape(32, -1) == source[:size].reshape(32, -1)[::-1]).all()
        assert not row[size:].any()


def test_hints_and_orders_change_no_value(device):
    loads = [
        {"order": "volatile"},
        {"order": "acquire", "scope": "gpu", "eviction": "evict_last"},
        {"cache": "cg", "prefetch": 128},
        {"non_coherent": True, "eviction": "no_allocate", "has_policy": True},
    ]
    stores = [
        {"order": "volatile"},
        {"order": "release", "scope": "sys"},
        {"cache": "wt"},
        {"has_policy": True},
    ]

    @cute.kernel
    def kernel(source, target):
        policy = [op(CreatePolicy("evict_first", fraction=0.5))]
        address = op(
            FromGeneric(Space.GLOBAL), op(ToGeneric(Space.GLOBAL), source.iterator + thread())
        )
        op(Prefetch(), address)
        for row, (load, store) in enumerate(zip(loads, stores)):
            extra = policy * ("has_policy" in load)
            value = op(Load(Space.GLOBAL, ir.S32, **load), address, *extra)
            op(
                Store(Space.GLOBAL, ir.S32, **store),
                target.iterator + row * 32 + thread(),
                value,
                *extra,
            )

    source, target = counting(32), zeros((4, 32))
    launch(device, kernel, source, target)
    assert (target == source).all()


def test_blocks_reach_one_anothers_memory(device):
    @cute.kernel
    def kernel(out):
        cell = shared(cute.Int32, 32)
        cell[thread()] = block() * 100 + thread()
        arch.cluster_arrive()
        arch.cluster_wait()
        own = cell.iterator + thread()
        theirs = op(MapToBlock(), own, thread() % 4)
        out[block(), 0, thread()] = op(Load(Space.SHARED_CLUSTER, ir.S32), theirs)
        generic = op(MapToBlock(Space.GENERIC), op(ToGeneric(Space.SHARED), own), 3 - block())
        out[block(), 1, thread()] = op(Load(Space.GENERIC, ir.S32), generic)
        back = op(FromGeneric(Space.SHARED_CLUSTER), generic)
        out[block(), 2, thread()] = op(Load(Space.SHARED_CLUSTER, ir.S32), back)
        arch.cluster_arrive()
        arch.cluster_wait()

    out, lanes = zeros((4, 3, 32)), np.arange(32)
    launch(device, kernel, out, grid=4, cluster=4)
    assert (out[:, 0] == lanes % 4 * 100 + lanes).all()
    assert (out[:, 1:] == (3 - np.arange(4))[:, None, None] * 100 + lanes).all()


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: Load(Space.SHARED, ir.F64, 4), "at most 16 bytes"),
        (lambda: Load(Space.GLOBAL, ir.PRED), "can't be loaded"),
        (lambda: Load(Space.GLOBAL, ir.F32, order="release", scope="gpu"), "memory order"),
        (lambda: Load(Space.GLOBAL, ir.F32, order="relaxed"), "scope"),
        (lambda: Store(Space.GLOBAL, ir.F32, 2, order="mmio", scope="sys"), "mmio"),
        (lambda: Load(Space.SHARED, ir.F32, non_coherent=True), "ld.nc"),
        (lambda: Store(Space.SHARED, ir.F32, has_policy=True), "global memory"),
        (lambda: Store(Space.GLOBAL, ir.F32, cache="cg", eviction="evict_last"), "cache operator"),
    ],
)
def test_forbidden_modifiers_are_refused(make, rule):
    with pytest.raises(ValueError, match=rule):
        make()
