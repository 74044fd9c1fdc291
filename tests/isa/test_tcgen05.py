"""The tensor cores' MMAs and copies, on images of both memories that the host lays out."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest
from machine.blackwell import (
    allocated,
    descriptor,
    descriptor_bits,
    free,
    instruction_descriptor,
    own_lanes,
    rank,
)
from machine.support import block, cluster_sync, initialised, launch, op, shared, thread, zeros

import warploom as wl
from warploom import cute, range_constexpr
from warploom.hw.spaces import Space
from warploom.isa.bulk_copy import BulkCopy
from warploom.isa.tcgen05 import CopyToTmem, ThreadSyncFence, Umma, UmmaCommit
from warploom.isa.tensor_memory import LoadTmem, StoreTmem, WaitTmem

SHARED, COLUMNS = 32768, 128
# Where the operands lie: in shared memory, and in tensor memory after D.
B_OFFSET = 16384
A_COLUMN, METADATA_COLUMN, SCALE_COLUMNS = 64, 80, (88, 96)
DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "u8": np.uint8,
    "s8": np.int8, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn, "e2m1x2": ml_dtypes.float4_e2m1fn,
}  # fmt: skip
BITS = {"tf32": 32, "f16": 16, "bf16": 16, "e2m3": 6, "e3m2": 6, "e2m1": 4, "e2m1x2": 4}


@cute.kernel
def with_images(shared_image, tmem_image, group: wl.Constexpr, work: wl.Constexpr):
    """Fill both memories, have one thread do `work`, and give back the tensor memory."""
    memory = shared(cute.Uint8, SHARED, "matrices", 1024)
    full, done = initialised(1, "full"), initialised(1, "done")
    start = allocated(COLUMNS, group)
    if thread() == 0:
        cute.arch.mbarrier_arrive_and_expect_tx(full, SHARED)
        copy = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL)
        op(copy, memory, shared_image[block(), None], SHARED, full)
    for first in wl.range(0, COLUMNS, 16):
        words = [tmem_image[block(), thread(), first + at] for at in range(16)]
        op(StoreTmem("32x32b", 16), own_lanes(start) + first, *words)
    op(WaitTmem("st"))
    cute.arch.mbarrier_wait(full, 0)
    op(ThreadSyncFence("before"))
    cluster_sync()
    op(ThreadSyncFence("after"))
    if thread() == 0 and rank() == 0:
        work(memory, start)
        op(UmmaCommit(group, multicast=group == 2), done, *[0b11] * (group - 1))
    cute.arch.mbarrier_wait(done, 0)
    op(ThreadSyncFence("after"))
    for first in wl.range(0, COLUMNS, 16):
        loaded = op(LoadTmem("32x32b", 16), own_lanes(start) + first)
        for at in range_constexpr(16):
            tmem_image[block(), thread(), first + at] = loaded[at]
    op(WaitTmem("ld"))
    cluster_sync()
    free(start, COLUMNS, group)


def run(device, smem, tmem, work):
    group = len(smem)
    launch(device, with_images, smem, tmem, group, work, block=128, grid=group, cluster=group)


def packed(codes, bits, padded=True):
    """Return the bytes of rows of codes; each 16 of fewer than 8 bits are padded to 16 bytes."""
    if bits >= 8:
        return np.ascontiguousarray(codes).view(np.uint8)
    groups = codes.view(np.uint8).reshape(-1, 16).tolist()
    numbers = [sum(code << bits * at for at, code in enumerate(group)) for group in groups]
    data = b"".join(number.to_bytes(16 if padded else 2 * bits, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(len(codes), -1)


def lay_out(memory, offset, lines, transposed=False, swizzle=0):
    """Put lines of bytes in a canonical layout, and return its descriptor.

    A line is a row along K or, if the matrix is `transposed`, all the rows at one K.
    """
    span = 128 if swizzle == "atoms of 32" else swizzle or 16
    height = 4 if swizzle == "atoms of 32" else 8
    atom, atoms_down = span * height, -(-len(lines) // height)
    line, byte = np.indices(lines.shape)
    address = (
        (byte // span * atoms_down + line // height) * atom + line % height * span + byte % span
    )
    if swizzle == "atoms of 32":
        address ^= (address >> 7 & 3) << 5
    elif swizzle:
        address ^= (address >> 7) % (swizzle // 16) << 4
    memory[offset + address] = lines
    down, across = atom, atom * atoms_down
    leading, stride = (down, across) if transposed and not swizzle else (across, down)
    return descriptor_bits(leading, stride, swizzle, offset)


@dataclass
class Case:
    mma: Umma
    m: int = 128
    n: int = 32
    a: str = "f16"
    b: str = ""
    d: str = "f32"
    transposed: str = ""
    swizzle: object = 0
    first_lane: int = 0
    scale: str = "ue8m0"
    ids: tuple = (0, 0)
    selector: int = 0
    negated: str = ""
    accumulates: bool = True
    masks: tuple = ()
    rng: object = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self):
        self.b, self.group = self.b or self.a, self.mma.cta_group
        self.rows = self.m // self.group
        self.is_folded = (self.m, self.group, self.mma.sparse) == (128, 2, False)
        self.k = (
            64 if self.a == "e2m1x2" else 256 // max(BITS.get(self.a, 8), 8)
        ) << self.mma.sparse

    def __str__(self):
        traits = [name for name in ("sparse", "a_in_tmem", "shifts_a") if getattr(self.mma, name)]
        parts = (self.mma.kind, self.a, self.b, f"m{self.m}g{self.group}", self.transposed, *traits)
        return "-".join(filter(None, parts))

    def numbers(self, shape, format):
        values = self.rng.choice([0, 1, 2, 3] if format == "u8" else [-3, -1, 0, 1, 2, 4], shape)
        return values.astype(DTYPES[format])

    def lane(self, row, half=0):
        """The lane of a block's row; with 64 rows in a pair, for one `half` of N."""
        if self.rows == 128 or self.is_folded:
            return row + 64 * half
        return row // 16 * 32 + row % 16 + self.first_lane

    def in_shared(self, memory, offset, matrix, name):
        format, transposed = getattr(self, name), name in self.transposed
        lines = packed(matrix.T if transposed else matrix, BITS.get(format, 8), format != "e2m1x2")
        swizzle = 128 if self.swizzle == "atoms of 32" and not transposed else self.swizzle
        return lay_out(memory, offset, lines, transposed, swizzle)

    def a_in_tmem(self, tmem, a):
        if self.a == "e2m1x2":
            data = packed(a, 4, padded=False)
        else:
            data = np.ascontiguousarray(a).view(np.uint8) << 2 * (self.a == "e2m1")
        for half in range(1 + self.is_folded):
            tmem[self.lane(np.arange(self.rows), half), A_COLUMN : A_COLUMN + 8] = data.view("u4")

    def sparsify(self, a, tmem):
        """Zero half of a block's A, write the metadata, and return what is stored."""
        unit = 2 if self.a == "e2m1x2" else 1
        size, kept = (2, 1) if self.a == "tf32" else (4, 2)
        groups = a.reshape(self.rows, -1, size, unit)
        order = self.rng.permuted(np.broadcast_to(np.arange(size), groups.shape[:3]), axis=2)
        places = np.sort(order[..., :kept])
        np.put_along_axis(groups, order[..., kept:, None], 0, axis=2)
        nibbles = (
            np.where(places[..., 0], 0b1110, 0b0100) if kept == 1 else places @ np.array([1, 4])
        )
        tmem[:, METADATA_COLUMN : METADATA_COLUMN + 2] = 0
        for (row, group), nibble in np.ndenumerate(nibbles):
            lane, column, bit = self.lane(row), group // 8, group % 8 * 4
            if nibbles.shape[1] == 8:
                lane = lane // 16 * 16 + row % 8 + group // 4 * 8
                column, bit = self.selector, row // 8 % 2 * 16 + group % 4 * 4
            tmem[lane, METADATA_COLUMN + column] |= int(nibble) << bit
        return np.take_along_axis(groups, places[..., None], axis=2).reshape(self.rows, -1)

    def scales(self, count):
        """Return the codes of some rows' scales, and the factor of each of their elements."""
        blocks = (self.k >> self.mma.sparse) // self.mma.scale_block
        dtype = ml_dtypes.float8_e8m0fnu if self.scale == "ue8m0" else ml_dtypes.float8_e4m3fn
        values = self.rng.choice([0.5, 1, 2] + [1.5] * (self.scale == "ue4m3"), (count, blocks))
        return values.astype(dtype).view(np.uint8), values.repeat(self.k // blocks, axis=1)

    def put_scales(self, tmem, which, codes, quarters):
        cells, first = tmem.view(np.uint8).reshape(4, 32, -1, 4), self.ids[which]
        for row, own in enumerate(codes):
            column = SCALE_COLUMNS[which] + row // 32
            cells[quarters, row % 32, column, first : first + len(own)] = own

    def descriptor(self):
        flags = {"a": 1 << 13, "b": 1 << 14}
        more = sum(flags[x] for x in self.negated) + sum(flags[x] << 2 for x in self.transposed)
        more |= self.mma.sparse << 2 | self.selector
        d = ("f16", "f32", "s32").index(self.d)
        if self.mma.scale_block:
            more, d = more | (self.scale == "ue8m0") << 23 | self.ids[0] << 29, self.ids[1]
        return instruction_descriptor(self.m, self.n, self.a, self.b, d, more)


CASES = [
    Case(Umma("f16"), accumulates=False),
    Case(Umma("f16", d_shift=1), d="f16", swizzle=32, negated="a"),
    Case(Umma("f16"), m=64, n=24, a="bf16", first_lane=16, swizzle=64, negated="ab"),
    Case(Umma("f16"), n=64, transposed="ab"),
    Case(Umma("f16"), n=64, transposed="ab", swizzle=64),
    Case(Umma("f16", masks_lanes=True), swizzle=128, masks=(1, 0, 0xF0, 1 << 31)),
    Case(Umma("f16", 2), m=256, swizzle=128),
    Case(Umma("f16", 2, masks_lanes=True), n=64, transposed="b", masks=(0, 2, 0, 0, 4, 0, 0, 8)),
    Case(Umma("f16", a_in_tmem=True, shifts_a=True)),
    Case(Umma("f16", a_in_tmem=True), m=64, first_lane=16),
    Case(Umma("f16", 2, a_in_tmem=True)),
    Case(Umma("tf32"), a="tf32", transposed="a", swizzle="atoms of 32"),
    Case(Umma("i8"), a="s8", b="u8", d="s32", transposed="ab", swizzle=32),
    Case(Umma("f8f6f4"), a="e5m2", b="e4m3", transposed="a", swizzle=128),
    Case(Umma("f8f6f4"), a="e2m3", b="e2m1", swizzle=128),
    Case(Umma("f8f6f4", a_in_tmem=True), a="e2m1", b="e3m2"),
    Case(Umma("mxf8f6f4", scale_block=32), n=64, a="e4m3", b="e2m1", ids=(3, 1), swizzle=128),
    Case(Umma("mxf4", 2, scale_block=32), m=256, n=64, a="e2m1x2", ids=(2, 0)),
    Case(Umma("mxf4nvf4", 2, scale_block=16), n=128, a="e2m1x2", scale="ue4m3", swizzle=128),
    Case(Umma("mxf4nvf4", a_in_tmem=True, scale_block=16), n=40, a="e2m1x2"),
    Case(Umma("f16", sparse=True), selector=1, swizzle=64),
    Case(Umma("f16", 2, sparse=True), transposed="b"),
    Case(Umma("tf32", sparse=True), a="tf32"),
    Case(Umma("i8", 2, sparse=True), m=256, a="s8", d="s32", swizzle=128),
    Case(Umma("mxf4nvf4", sparse=True, scale_block=16), a="e2m1x2", scale="ue4m3"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(6)
def test_an_mma_matches_numpy(blackwell, case):
    mma, width = case.mma, case.n >> case.is_folded
    smem, tmem = zeros((case.group, SHARED), np.uint8), zeros((case.group, 128, COLUMNS), np.uint32)
    dtype = np.dtype({"f32": "f4", "f16": "f2", "s32": "i4"}[case.d])
    sums = tmem.view(dtype)[:, :, :: 4 // dtype.itemsize][:, :, :64]
    sums[...] = case.rng.integers(-8, 8, sums.shape)
    expected, b = sums.astype(float), case.numbers((case.n, case.k), case.b)
    b_codes, b_factors = case.scales(case.n) if mma.scale_block else (None, 1)
    for at, share in enumerate(np.split(b, case.group)):
        a = case.numbers((case.rows, case.k), case.a)
        stored = case.sparsify(a, tmem[at]) if mma.sparse else a
        b_bits = case.in_shared(smem[at], B_OFFSET, share, "b")
        a_bits = case.in_shared(smem[at], 0, stored, "a")
        case.a_in_tmem(tmem[at], stored)
        a_codes, a_factors = case.scales(case.rows) if mma.scale_block else (None, 1)
        product = (a.astype(float) * a_factors) @ (b.astype(float) * b_factors).T
        for half, part in enumerate(np.split(product, 1 + case.is_folded, axis=1)):
            if mma.scale_block:
                quarters = slice(2 * half, 2 * half + 2) if case.is_folded else slice(None)
                case.put_scales(tmem[at], 0, a_codes, quarters)
                case.put_scales(tmem[at], 1, b_codes[half * width :][:width], quarters)
            for row, values in enumerate(part * (-1) ** len(case.negated)):
                lane = case.lane(row, half)
                if not (case.masks and case.masks[4 * at + lane // 32] >> lane % 32 & 1):
                    old = expected[at, lane, :width] * case.accumulates / 2**mma.d_shift
                    expected[at, lane, :width] = old + values
    held = tmem[:, :, A_COLUMN : A_COLUMN + 8]
    rows = np.arange(128)
    held_after = held[:, rows + (mma.shifts_a & (rows % 32 < 31))]

    def work(memory, start):
        own = start + (case.first_lane << 16)
        a = own + A_COLUMN if mma.a_in_tmem else descriptor(memory, a_bits)
        metadata = [own + METADATA_COLUMN] * mma.sparse
        scales = [start + column for column in SCALE_COLUMNS if mma.scale_block]
        rest = (*metadata, case.descriptor(), *scales, case.accumulates, *case.masks)
        op(mma, own, a, descriptor(memory, b_bits), *rest)

    run(blackwell, smem, tmem, work)
    np.testing.assert_array_equal(sums, expected)
    np.testing.assert_array_equal(held, held_after)


def test_a_sparse_mma_skips_what_its_metadata_leaves_out(blackwell):
    smem, tmem = zeros((1, SHARED), np.uint8), zeros((1, 128, COLUMNS), np.uint32)
    b = np.tile(np.array([1, 2, np.inf, np.nan], np.float16), (8, 8))
    b[0, 0] = np.inf
    a_bits = lay_out(smem[0], 0, packed(np.ones((128, 16), np.float16), 16))
    b_bits = lay_out(smem[0], B_OFFSET, packed(b, 16))
    tmem[..., METADATA_COLUMN] = 0x44444444

    def work(memory, start):
        matrices = [descriptor(memory, bits) for bits in (a_bits, b_bits)]
        shape = instruction_descriptor(128, 8, more=4)
        op(Umma("f16", sparse=True), start, *matrices, start + METADATA_COLUMN, shape, False)

    run(blackwell, smem, tmem, work)
    assert (tmem[..., :8].view(np.float32) == [np.inf, *[24] * 7]).all()


@pytest.mark.parametrize("saturates", [False, True])
def test_an_integer_sum_wraps_unless_it_saturates(blackwell, saturates):
    smem, tmem = zeros((1, SHARED), np.uint8), zeros((1, 128, COLUMNS), np.uint32)
    smem[...], tmem[...] = 1, 2**31 - 2

    def work(memory, start):
        ones = descriptor(memory, descriptor_bits(128, 256))
        shape = instruction_descriptor(128, 8, "u8", d=2, more=saturates << 3)
        op(Umma("i8"), start, ones, ones, shape, True)

    run(blackwell, smem, tmem, work)
    assert (tmem[..., :8] == (2**31 - 1 if saturates else 2**31 + 30)).all()


@pytest.mark.parametrize(
    ("copy", "bits", "swizzle", "source_row"),
    [
        (CopyToTmem("128x256b"), 8, 128, lambda lane: lane),
        (CopyToTmem("128x128b", 2, source_format="b6x16_p32"), 6, 0, lambda lane: lane),
        (CopyToTmem("128x256b", source_format="b4x16_p64"), 4, 0, lambda lane: lane),
        (CopyToTmem("64x128b", 1, "warpx2::02_13"), 8, 0, lambda lane: lane % 64),
        (CopyToTmem("64x128b", 1, "warpx2::01_23"), 8, 0, lambda lane: lane // 64 * 32 + lane % 32),
        (CopyToTmem("32x128b", 2, "warpx4"), 8, 0, lambda lane: lane % 32),
        (CopyToTmem("4x256b"), 8, 0, lambda lane: None if lane % 32 else lane // 32),
    ],
    ids=lambda each: getattr(each, "shape", ""),
)
def test_each_copy_to_tensor_memory(blackwell, copy, bits, swizzle, source_row):
    rows, width = (int(x) for x in copy.shape[:-1].split("x"))
    smem = zeros((copy.cta_group, SHARED), np.uint8)
    tmem = zeros((copy.cta_group, 128, COLUMNS), np.uint32)
    expected = tmem.copy()
    for at, memory in enumerate(smem):
        codes = np.random.default_rng(at).integers(0, 1 << bits, (rows, width // 8), np.uint8)
        source = lay_out(memory, 0, packed(codes, bits), swizzle=swizzle)
        words = (codes << 2 * (bits == 4)).view(np.uint32)
        for lane in range(128):
            if source_row(lane) is not None:
                expected[at, lane, 8 : 8 + width // 32] = words[source_row(lane)]
    run(
        blackwell, smem, tmem, lambda memory, start: op(copy, start + 8, descriptor(memory, source))
    )
    np.testing.assert_array_equal(tmem, expected)
