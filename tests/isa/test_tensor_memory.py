"""Loads and stores of tensor memory, against the places of each shape's registers."""

import numpy as np
import pytest
from machine.blackwell import allocated, free, own_lanes, warp
from machine.support import block, counting, launch, op, shared, simulate, thread, zeros

import warploom as wl
from warploom import cute, range_constexpr
from warploom.isa.tensor_memory import (
    AllocateTmem,
    FreeTmem,
    LoadTmem,
    RelinquishTmem,
    StoreTmem,
    WaitTmem,
)

WIDTH = 32


def place(shape, thread, register):
    """Return the lane and the column, in words, of a register."""
    match shape:
        case "32x32b":
            return thread, register
        case "16x32bx2":
            return thread % 16, register
        case "16x64b":
            return (thread >> 2) + 8 * (thread & 1), (thread >> 1 & 1) + 2 * register
        case "16x128b":
            return (thread >> 2) + 8 * (register & 1), (thread & 3) + 4 * (register >> 1)
    pair, low = divmod(register, 2)
    return (thread >> 2) + 8 * (pair & 1), 2 * (thread & 3) + low + 8 * (pair >> 1)


@cute.kernel
def transfer(image, registers, instruction: wl.Constexpr, offset: wl.Constexpr):
    start = allocated(WIDTH)
    own = own_lanes(start)
    op(StoreTmem("32x32b", WIDTH), own, *[image[thread(), at] for at in range(WIDTH)])
    op(WaitTmem("st"))
    if wl.const_expr(isinstance(instruction, LoadTmem)):
        words = op(instruction, own + offset)
        for at in range_constexpr(instruction.count):
            registers[thread(), at] = words[at]
    else:
        op(instruction, own + offset, *[registers[thread(), at] for at in range(instruction.count)])
        op(WaitTmem("st"))
        words = op(LoadTmem("32x32b", WIDTH), own)
        for at in range_constexpr(WIDTH):
            image[thread(), at] = words[at]
    op(WaitTmem("ld"))
    free(start, WIDTH)


def _halves(instruction, first_lane):
    """Return the lane, column and half of the word in which each half of each register lies."""
    for thread_index, register, half in np.ndindex(128, instruction.count, 2):
        lane, column = place(instruction.shape, thread_index % 32, register)
        column, half = (2 * column + half, 0) if instruction.packed else (column, half)
        column += thread_index % 32 // 16 * (instruction.half_offset or 0)
        yield thread_index // 32 * 32 + first_lane + lane, column, half


@pytest.mark.parametrize(
    ("shape", "packed", "first_lane"),
    [("32x32b", True, 0), ("16x32bx2", False, 0), ("16x32bx2", True, 16), ("16x64b", False, 16),
     ("16x128b", False, 0), ("16x256b", False, 16), ("16x256b", True, 0)],
)  # fmt: skip
def test_each_shape_of_a_load_and_a_store(blackwell, shape, packed, first_lane):
    fields = (shape, 2, packed, 6 if shape == "16x32bx2" else None)
    load, store = LoadTmem(*fields), StoreTmem(*fields)
    places = tuple(np.array(list(_halves(load, first_lane))).T)
    image = counting((128, 2 * WIDTH), np.uint16)
    halves, registers = image.reshape(128, WIDTH, 2), zeros((128, load.count), np.uint32)

    launch(blackwell, transfer, image.view(np.uint32), registers, load, first_lane << 16, block=128)
    assert (registers.view(np.uint16).ravel() == halves[places]).all()

    registers ^= np.uint32(0x80008000)
    expected = halves.copy()
    expected[places] ^= 0x8000
    launch(
        blackwell, transfer, image.view(np.uint32), registers, store, first_lane << 16, block=128
    )
    assert (halves == expected)[..., : 1 if packed else 2].all()


@cute.kernel
def allocate_twice(out):
    slots = shared(cute.Uint32, 3)
    op(AllocateTmem(), slots, 256)
    op(AllocateTmem(), slots.iterator + 1, 64)
    op(FreeTmem(), slots[0], 256)
    op(AllocateTmem(), slots.iterator + 2, 64)
    op(RelinquishTmem())
    if thread() < 3:
        out[block(), thread()] = slots[thread()]
    op(FreeTmem(), slots[1], 64)
    op(FreeTmem(), slots[2], 64)


def test_allocations_do_not_overlap(blackwell):
    out = zeros((1, 3), np.uint32)
    launch(blackwell, allocate_twice, out)
    large, small, again = out[0].tolist()
    assert not large - 64 < small < large + 256
    assert abs(again - small) >= 64


def test_blocks_that_could_share_an_sm_get_different_addresses():
    out = zeros((2, 3), np.uint32)
    simulate(allocate_twice, out, grid=2, arch="sm_100a")
    assert out[:, 0].tolist() == [0, 256]


def test_the_first_quarter_stands_for_the_warps_own(blackwell):
    @cute.kernel
    def kernel(out):
        start = allocated(32)
        op(StoreTmem("32x32b", 1), start, thread())
        op(WaitTmem("st"))
        out[thread()] = op(LoadTmem("32x32b", 1), own_lanes(start)) + warp()
        op(WaitTmem("ld"))
        free(start, 32)

    out = zeros(128, np.uint32)
    launch(blackwell, kernel, out, block=128)
    assert (out == np.arange(128) + np.arange(128) // 32).all()


@pytest.mark.parametrize("arch", ["sm_90a", "sm_120a"])
def test_other_targets_have_no_tensor_memory(arch):
    with pytest.raises(wl.CompileError, match=f"needs sm_100a, .* target is {arch}") as caught:
        simulate(allocate_twice, zeros((1, 3), np.uint32), arch=arch)
    assert "op(AllocateTmem(), slots, 256)" in str(caught.value)
