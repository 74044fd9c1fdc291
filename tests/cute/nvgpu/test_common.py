"""Loads and stores with modifiers: each reaches the PTX, or is refused."""

import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute import nvgpu
from warploom.cute.nvgpu import (
    CacheEvictionPriority as Evict,
)
from warploom.cute.nvgpu import (
    CopyG2ROp,
    CopyR2GOp,
    CopyR2SOp,
    CopyS2ROp,
    CopyUniversalOp,
    L2PrefetchSize,
    LoadCacheMode,
    MemoryOrder,
    MemoryScope,
    OpError,
    SharedSpace,
    StoreCacheMode,
    warpgroup,
)

EVICT_FIRST_POLICY = 0x12F0000000000000
SCOPES = {scope: scope.name.lower() for scope in MemoryScope}
EVICTIONS = {
    Evict[name.upper()]: name
    for name in ("evict_first", "evict_last", "evict_unchanged", "no_allocate")
}


def atom(op, **options):
    return cute.make_copy_atom(op(), wl.Float32, **options)


def ordered(stem, space, *orders):
    """The options and the mnemonic of each ordering."""
    cases = [({}, f"{stem}.{space}.v4.f32")]
    cases.append(({"memory_order": MemoryOrder.VOLATILE}, f"{stem}.volatile.{space}.v4.f32"))
    return cases + [
        (
            {"memory_order": order, "memory_scope": scope},
            f"{stem}.{order.name.lower()}.{word}.{space}.",
        )
        for order in (MemoryOrder.RELAXED, *orders)
        for scope, word in SCOPES.items()
    ]


MMIO = {"memory_order": MemoryOrder.MMIO, "memory_scope": MemoryScope.SYS}
GLOBAL_LOADS = [
    *ordered("ld", "global", MemoryOrder.ACQUIRE),
    *[
        ({"l1c_evict_priority": evict}, f"ld.global.L1::{name}.")
        for evict, name in EVICTIONS.items()
    ],
    *[
        ({"l2_prefetch_size": L2PrefetchSize[f"SIZE_{n}B"]}, f"ld.global.L2::{n}B.")
        for n in (64, 128, 256)
    ],
    ({"load_cache_mode": LoadCacheMode.GLOBAL}, "ld.global.cg."),
    ({"load_cache_mode": LoadCacheMode.STREAMING}, "ld.global.cs."),
    ({"load_cache_mode": LoadCacheMode.LAST_USE}, "ld.global.lu."),
    ({"load_cache_mode": LoadCacheMode.NONE}, "ld.global.cv."),
    ({"invariant": True, "num_bits_per_copy": 64}, "ld.global.nc.v2.f32"),
    ({"memory_order": MemoryOrder.CONSTANT}, "ld.global.nc.v4.f32"),
    (MMIO, "ld.mmio.relaxed.sys.global.f32"),
]
GLOBAL_STORES = [
    *ordered("st", "global", MemoryOrder.RELEASE),
    *[
        ({"l1c_evict_priority": evict}, f"st.global.L1::{name}.")
        for evict, name in EVICTIONS.items()
    ],
    ({"store_cache_mode": StoreCacheMode.GLOBAL}, "st.global.cg."),
    ({"store_cache_mode": StoreCacheMode.STREAMING}, "st.global.cs."),
    ({"store_cache_mode": StoreCacheMode.WRITE_THROUGH}, "st.global.wt."),
    ({"store_cache_mode": StoreCacheMode.NONE, "num_bits_per_copy": 32}, "st.global.f32"),
    (MMIO, "st.mmio.relaxed.sys.global.f32"),
]
CLUSTER = {"shared_space": SharedSpace.CLUSTER}
SHARED_LOADS = [*ordered("ld", "shared", MemoryOrder.ACQUIRE), (CLUSTER, "ld.shared::cluster.")]
SHARED_STORES = [*ordered("st", "shared", MemoryOrder.RELEASE), (CLUSTER, "st.shared::cluster.")]


def test_every_modifier_reaches_the_ptx(device):
    steps = [
        (CopyG2ROp, GLOBAL_LOADS), (CopyR2SOp, SHARED_STORES),
        (CopyS2ROp, SHARED_LOADS), (CopyR2GOp, GLOBAL_STORES),
    ]  # fmt: skip
    rows = max(len(cases) for _, cases in steps)

    def body(source, target):
        shared = shared_tensor(wl.Float32, source.layout)
        for row in range(rows):
            first, second = (cute.make_rmem_tensor(4, wl.Float32) for _ in range(2))
            path = (source[row, None], first, shared[row, None], second, target[row, None])
            for (op, cases), src, dst in zip(steps, path, path[1:]):
                cute.copy(atom(op, **cases[row % len(cases)][0]), src, dst)

    source, target = numbers(rows, 4), np.zeros((rows, 4), np.float32)
    cuda = launch(device, body, source, target).cuda
    np.testing.assert_array_equal(target, source)
    assert [text for _, cases in steps for _, text in cases if text not in cuda] == []


def test_a_cache_policy_and_the_universal_hints_reach_the_ptx(device):
    def body(source, first, second):
        held = cute.make_fragment_like(source)
        cute.prefetch(atom(CopyG2ROp), source)
        cute.copy(atom(CopyG2ROp), source, held, cache_policy=wl.Int64(EVICT_FIRST_POLICY))
        cute.copy(atom(CopyR2GOp).with_(cache_policy=EVICT_FIRST_POLICY), held, first)
        shared = shared_tensor(wl.Float32, source.layout)
        hinted = atom(CopyUniversalOp, invariant=True, l1c_evict_priority=Evict.EVICT_LAST)
        cute.copy(hinted, source, shared)
        cute.autovec_copy(shared, second, l1c_evict_priority=Evict.NO_ALLOCATE)

    source, first, second = numbers(4), np.zeros(4, np.float32), np.zeros(4, np.float32)
    cuda = launch(device, body, source, first, second).cuda
    np.testing.assert_array_equal([first, second], [source, source])
    for text in (
        "prefetch.global.L2",
        "ld.global.L2::cache_hint.v4",
        "st.global.L2::cache_hint.v4",
        "ld.global.nc.L1::evict_last.v4",
        "st.global.L1::no_allocate.v4",
    ):
        assert text in cuda


def test_a_block_reads_its_peers_shared_memory(device):
    def body(source, target):
        rank = cute.arch.block_idx_in_cluster()
        own, held = (
            shared_tensor(wl.Float32, cute.make_layout(4)),
            cute.make_rmem_tensor(4, wl.Float32),
        )
        cute.autovec_copy(source[rank, None], own)
        cluster_sync()
        peer = cute.make_tensor(cute.arch.mapa(own.iterator, 1 - rank), 4)
        cute.copy(atom(CopyS2ROp, **CLUSTER), peer, held)
        cute.autovec_copy(held, target[rank, None])
        cluster_sync()

    source, target = numbers(2, 4), np.zeros((2, 4), np.float32)
    launch(device, body, source, target, blocks=2)
    np.testing.assert_array_equal(target, source[::-1])


VOLATILE, RELAXED = {"memory_order": MemoryOrder.VOLATILE}, {"memory_order": MemoryOrder.RELAXED}
LAST, L2_ONLY = {"l1c_evict_priority": Evict.EVICT_LAST}, {"load_cache_mode": LoadCacheMode.GLOBAL}


@pytest.mark.parametrize(
    ("op", "options", "rule"),
    [
        (CopyG2ROp, {"memory_order": MemoryOrder.RELEASE}, "memory order"),
        (CopyR2GOp, {"memory_order": MemoryOrder.ACQUIRE}, "memory order"),
        (CopyS2ROp, {"memory_order": MemoryOrder.ACQ_REL}, "memory order"),
        (CopyUniversalOp, {"memory_order": MemoryOrder.SC}, "memory order"),
        (CopyR2GOp, {"memory_order": MemoryOrder.CONSTANT}, "only a load from global"),
        (CopyS2ROp, {"memory_order": MemoryOrder.CONSTANT}, "only a load from global"),
        (CopyG2ROp, {"memory_scope": MemoryScope.GPU}, "weak access has no scope"),
        (CopyG2ROp, {"memory_order": MemoryOrder.MMIO}, "scope sys"),
        (CopyG2ROp, MMIO | {"num_bits_per_copy": 64}, "can't be a vector"),
        (CopyG2ROp, MMIO | {"l2_prefetch_size": L2PrefetchSize.SIZE_64B}, "not prefetched"),
        (CopyR2SOp, MMIO, "in global memory"),
        (CopyG2ROp, VOLATILE | LAST, "not volatile"),
        (CopyG2ROp, RELAXED | L2_ONLY, "cache operator goes with neither"),
        (CopyG2ROp, LAST | L2_ONLY, "cache operator goes with neither"),
        (CopyR2GOp, VOLATILE | {"store_cache_mode": StoreCacheMode.GLOBAL}, "cache operator"),
        (CopyG2ROp, RELAXED | {"invariant": True}, "ld.nc is a weak load"),
        (CopyG2ROp, {"invariant": True, "load_cache_mode": LoadCacheMode.LAST_USE}, "ld.nc"),
        (CopyG2ROp, CLUSTER, "only an access to shared memory"),
        (CopyS2ROp, LAST, "no option l1c_evict_priority"),
        (CopyR2GOp, {"invariant": True}, "no option invariant"),
        (CopyG2ROp, {"memory_order": "acquire"}, "is a MemoryOrder"),
        (CopyUniversalOp, {"num_bits_per_copy": 16}, "multiple of the 32 bits"),
        (CopyUniversalOp, {"num_bits_per_copy": 96}, "power of two"),
    ],
)
def test_a_forbidden_combination_is_refused(op, options, rule):
    with pytest.raises(OpError, match=rule):
        atom(op, **options)


@pytest.mark.parametrize(
    ("op", "options", "keywords", "message"),
    [
        (CopyG2ROp, VOLATILE, {"cache_policy": 1}, "not volatile"),
        (CopyS2ROp, {}, {}, "source of a CopyS2ROp must be in smem"),
        (CopyR2GOp, {}, {}, "source of a CopyR2GOp must be in rmem"),
    ],
)
def test_a_copy_that_the_atom_cannot_do_is_refused(simulator, op, options, keywords, message):
    def body(source):
        cute.copy(atom(op, **options), source, cute.make_fragment_like(source), **keywords)

    with pytest.raises(REFUSED, match=message):
        launch(simulator, body, numbers(4))


def test_the_universal_mma_is_for_floats():
    with pytest.raises(OpError, match="abacc_dtype must be Float16 or"):
        nvgpu.MmaUniversalOp(wl.Int32)


def test_a_field_is_named_by_its_member_or_its_exact_name():
    for field in (warpgroup.Field.ACCUMULATE, "accum_c"):
        assert nvgpu.normalize_field_to_ir_name(field, warpgroup.Field) == "accum_c"
    for field in ("ACCUMULATE", 0, MemoryOrder.WEAK):
        with pytest.raises(ValueError, match="not a field"):
            nvgpu.normalize_field_to_ir_name(field, [warpgroup.Field.ACCUMULATE])


@pytest.mark.parametrize(
    ("args", "kwargs", "cause", "hint"),
    [
        ((), {}, "", ""),
        (("bad",), {}, "bad", ""),
        ((7,), {}, "7", ""),
        (("bad", 3), {"code": 4, "suggestion": "fix"}, "bad, 3, code=4", "fix"),
        ((CopyG2ROp(), "bad", "fix"), {}, "CopyG2ROp: bad", "fix"),
        ((CopyG2ROp(),), {"message": "bad", "suggestion": None}, "CopyG2ROp: bad", ""),
        ((), {"op": CopyG2ROp(), "message": "bad"}, "CopyG2ROp: bad", ""),
    ],
)
def test_an_op_error_takes_any_arguments(args, kwargs, cause, hint):
    error = OpError(*args, **kwargs)
    assert (error.cause, error.hint) == (cause, hint)


@pytest.mark.parametrize(
    "name", ["MmaUniversal", "CopyUniversal", "CopyG2R", "CopyR2G", "CopyS2R", "CopyR2S"]
)
def test_a_trait_is_made_from_a_value(name):
    op, kind = (getattr(cute.nvgpu, name + suffix) for suffix in ("Op", "Trait"))
    if name == "MmaUniversal":
        trait = cute.make_mma_atom(op(cute.Float32))._trait
    else:
        trait = cute.make_copy_atom(op(), cute.Float32, num_bits_per_copy=64)._trait
    assert vars(kind(trait.unpack())) == vars(kind(value=trait.value)) == vars(trait)
    with pytest.raises(TypeError, match="from the `value` of another, not from 3"):
        kind(3)


def test_a_wide_copy_passes_over_a_first_mode_of_extent_1(device):
    def body(source, target):
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), wl.Float32, num_bits_per_copy=128)
        cute.copy(atom, source, target)

    source, target = numbers(1, 8), np.zeros((1, 8), np.float32)
    launch(device, body, source, target)
    np.testing.assert_array_equal(target, source)
