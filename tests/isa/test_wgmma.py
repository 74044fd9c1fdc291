"""WGMMA on operands that NumPy lays out from the PTX ISA's canonical layouts."""

import numpy as np
import pytest
from machine.support import aligned, descriptor, launch, op, shared, thread, words, zeros

from warploom import cute, ir
from warploom.cute import arch
from warploom.isa.wgmma import Wgmma, WgmmaCommit, WgmmaFence, WgmmaWait

STEPS = 2  # Instructions along K.


class Tile:
    """A matrix of rows by K as an image of shared memory, with the numbers for its descriptors."""

    def __init__(self, matrix, swizzle, transposed):
        size, span = matrix.itemsize, swizzle or 16
        row, k = np.indices(matrix.shape)
        along, across = (row, k) if transposed else (k, row)
        # An atom is eight lines of `span` bytes. Atoms go across first, with a gap for variety.
        next_across = 8 * span
        next_along = (across.max() // 8 + 2) * next_across
        place = along * size % span + across % 8 * span
        place += across // 8 * next_across + along * size // span * next_along
        starts = place[0, :: matrix.shape[1] // STEPS]
        place = place ^ (place >> 7) % (span // 16) << 4
        image = np.zeros((place.max() // 1024 + 1) * 1024 // size, matrix.dtype)
        image[place // size] = matrix
        self.image = aligned(image.view(np.int32))
        offsets = (
            (next_across, next_along) if transposed and not swizzle else (next_along, next_across)
        )
        self.fields = [(*map(int, offsets), swizzle, int(start)) for start in starts]


def owners(columns, run):
    """Return the row and column of each element of each of the 128 threads."""
    return tuple(
        np.moveaxis(
            [
                [
                    (t // 32 * 16 + t % 32 // 4 + down, left + t % 4 * run + step)
                    for left in range(0, columns, 4 * run)
                    for down in (0, 8)
                    for step in range(run)
                ]
                for t in range(128)
            ],
            -1,
            0,
        )
    )


@cute.jit
def staged(image):
    stage = shared(cute.Int32, cute.size(image), "stage", 1024)
    for index in range(thread(), cute.size(image), 128):
        stage[index] = image[index]
    return stage


def multiply(device, a, b, c, swizzle=128, in_registers=False, **modifiers):
    """Return A @ B.T + C as the device computes it; with C None, the first step discards D."""
    types = {
        type.dtype: type
        for type in (ir.F16, ir.BF16, ir.F32, ir.E4M3, ir.E5M2, ir.S8, ir.U8, ir.S32)
    }
    n, d_type = len(b), modifiers.pop("d_type", ir.F32)
    a_tile, b_tile = (
        Tile(matrix, swizzle, modifiers.get(f"transpose_{name}"))
        for matrix, name in ((a, "a"), (b, "b"))
    )
    a_fragments = aligned(a[owners(a.shape[1], 4 // a.itemsize)]).view(np.uint32)
    d = aligned((np.full((64, n), 77) if c is None else c).astype(d_type.dtype)[owners(n, 2)])
    d_words, word = (d, ir.F32) if d_type is ir.F32 else (d.view(np.uint32), ir.U32)

    @cute.kernel
    def kernel(a_image, b_image, a_fragments, d, accumulates):
        a_stage, b_stage = staged(a_image), staged(b_image)
        total = cute.make_rmem_tensor(d.shape[1], d.element_type)
        parts = [cute.make_rmem_tensor(4, cute.Uint32) for _ in range(STEPS)]
        for index in range(d.shape[1]):
            total[index] = d[thread(), index]
        for step, index in list(np.ndindex(STEPS, 4)):
            parts[step][index] = a_fragments[thread(), step * 4 + index]
        adds = accumulates[0] != 0
        arch.fence_proxy("async.shared")
        arch.sync_threads()
        op(WgmmaFence())
        for step, part in enumerate(parts):
            held = words(part, False, ir.U32) if in_registers else None
            instruction = Wgmma(
                n,
                d_type,
                types[a.dtype],
                types[b.dtype],
                words(total, True, word),
                held,
                **modifiers,
            )
            first = [] if in_registers else [descriptor(a_stage, *a_tile.fields[step])]
            op(instruction, *first, descriptor(b_stage, *b_tile.fields[step]), step > 0 or adds)
        op(WgmmaCommit())
        op(WgmmaWait(0))
        for index in range(d.shape[1]):
            d[thread(), index] = total[index]

    accumulates = zeros(1) + (c is not None)
    launch(device, kernel, a_tile.image, b_tile.image, a_fragments, d_words, accumulates, block=128)
    result = np.zeros((64, n))
    result[owners(n, 2)] = d
    return result


def operands(a_type, b_type, n):
    random = np.random.default_rng(n)
    return [
        random.integers(0 if type is ir.U8 else -3, 4, (rows, STEPS * 32 // type.bytes)).astype(
            type.dtype
        )
        for rows, type in ((64, a_type), (n, b_type))
    ] + [random.integers(-9, 9, (64, n))]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(
    ("transpose_a", "transpose_b"), [(False, False), (True, False), (False, True)]
)
def test_each_swizzle_and_major(device, swizzle, transpose_a, transpose_b):
    a, b, c = operands(ir.BF16, ir.BF16, 128 if transpose_b else 24)
    d = multiply(device, a, b, c, swizzle, transpose_a=transpose_a, transpose_b=transpose_b)
    assert (d == product(a, b) + c).all()


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    ("a_type", "b_type", "d_type"),
    [
        (ir.F16, ir.F16, ir.F16),
        (ir.F16, ir.F16, ir.F32),
        (ir.F32, ir.F32, ir.F32),
        (ir.E4M3, ir.E5M2, ir.F32),
        (ir.E5M2, ir.E4M3, ir.F16),
        (ir.S8, ir.S8, ir.S32),
        (ir.U8, ir.S8, ir.S32),
    ],
    ids=str,
)
def test_each_type_and_source(device, a_type, b_type, d_type, in_registers):
    a, b, c = operands(a_type, b_type, 16)
    d = multiply(device, a, b, c, in_registers=in_registers, d_type=d_type)
    assert (d == product(a, b) + c).all()


@pytest.mark.parametrize("n", [8, 256])
def test_without_accumulation_and_negated(device, n):
    a, b, _ = operands(ir.F16, ir.F16, n)
    assert (multiply(device, a, b, None, negate_b=True) == -product(a, b)).all()


@pytest.mark.parametrize("negate_b", [False, True])
def test_a_negated_in_registers(device, negate_b):
    a, b, _ = operands(ir.F16, ir.F16, 8)
    result = multiply(device, a, b, None, in_registers=True, negate_a=True, negate_b=negate_b)
    assert (result == product(a, b) * (1 if negate_b else -1)).all()


def test_tf32_drops_the_low_bits(device):
    a, b, _ = operands(ir.F32, ir.F32, 8)
    assert (multiply(device, a * np.float32(1 + 2**-11), b, None) == product(a, b)).all()


@pytest.mark.parametrize("saturate", [False, True])
def test_integer_sums_wrap_or_saturate(device, saturate):
    a, b, c = operands(ir.U8, ir.U8, 8)
    c = c * 0 + 2**31 - 100
    exact = (product(a, b) + c).astype(np.int64)
    expected = np.minimum(exact, 2**31 - 1) if saturate else exact.astype(np.int32)
    assert (multiply(device, a, b, c, d_type=ir.S32, saturate=saturate) == expected).all()


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"n": 12}, "multiple of 8"),
        ({"b_type": ir.F16}, "can't multiply"),
        ({"d_type": ir.F16}, "accumulator of bf16"),
        ({"a_type": ir.E4M3, "b_type": ir.E4M3, "transpose_b": True}, "MN-major"),
        ({"n": 16}, "8 written words"),
    ],
)
def test_forbidden_modifiers_are_refused(fields, rule):
    d = ir.Registers(ir.Array(ir.F32, 4, None), ir.F32, (0, 4, 8, 12), True)
    with pytest.raises(ValueError, match=rule):
        Wgmma(**{"n": 8, "d_type": ir.F32, "a_type": ir.BF16, "b_type": ir.BF16, "d": d, **fields})
