"""What the tests of tcgen05 share. Every bit and place here is from the PTX ISA's tables."""

from machine.support import op, shared, thread

from warploom import cute
from warploom.isa.tensor_memory import AllocateTmem, FreeTmem

FORMATS = {
    "f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5,
    "e2m1x2": 1, "u8": 0, "s8": 1,
}  # fmt: skip
SWIZZLES = {0: 0, "atoms of 32": 1, 128: 2, 64: 4, 32: 6}


def instruction_descriptor(m, n, a="f16", b=None, d=1, more=0):
    """`d` is the format of the sums, or with scales the byte at which B's begin."""
    formats = d << 4 | FORMATS[a] << 7 | FORMATS[b or a] << 10
    return formats | n >> 3 << 17 | m >> 4 << 24 | more


def descriptor_bits(leading, stride, swizzle=0, offset=0):
    """Return a matrix descriptor, but for the address of the buffer that `offset` is in."""
    return offset >> 4 | leading << 12 | stride << 28 | 1 << 46 | SWIZZLES[swizzle] << 61


def descriptor(tensor, bits):
    return ((cute.Uint64(tensor.iterator.address) & 0x3FFFF) >> 4) + cute.Uint64(bits)


def warp():
    return cute.arch.warp_idx()


def rank():
    return cute.arch.block_idx_in_cluster()


@cute.jit
def allocated(columns, group=1):
    """Return the address of new tensor memory, in every thread."""
    slot = shared(cute.Uint32, 1, "slot")
    if warp() == 0:
        op(AllocateTmem(group), slot, columns)
    cute.arch.sync_threads()
    return slot[0]


@cute.jit
def free(address, columns, group=1):
    cute.arch.sync_threads()
    if warp() == 0:
        op(FreeTmem(group), address, columns)


def own_lanes(address):
    """Return an address in the quarter of the lanes that this warp reaches."""
    return address + cute.Uint32(thread() // 32 % 4 * 32 << 16)
