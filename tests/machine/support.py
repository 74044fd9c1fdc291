"""Lets a test kernel use single instructions, and launches it."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest

import warploom
from warploom import cute, ir
from warploom.cute.runtime import from_dlpack
from warploom.cute.shared import allocate_shared
from warploom.frontend.numeric import SCALAR_TYPES, from_ir, to_ir
from warploom.hw.tensor_map import DataType
from warploom.isa.tensor_map import EncodeTensorMap, TensorMapAddress
from warploom.machine import RULES, SCHEDULES

_NUMERICS = {kind.ir_type: kind for kind in SCALAR_TYPES}


def _operand(value, type):
    if isinstance(value, cute.Tensor):
        value = value.iterator
    if isinstance(value, cute.Pointer | Encoded):
        value = value.address
    return to_ir(value, _NUMERICS[type])


def op(instruction, *operands):
    """Emit an instruction, given numbers, pointers, tensors or tensor maps."""
    pairs = zip(operands, instruction.operand_types, strict=True)
    results = instruction(*[_operand(operand, type) for operand, type in pairs])
    if isinstance(results, tuple):
        return tuple(map(from_ir, results))
    return results and from_ir(results)


# Reports must name the test's line, as they do for the library's own functions.
op.__code__ = op.__code__.replace(co_filename="<warploom test support>")


def shared(dtype, count, name="buffer", alignment=16):
    """Return a flat tensor in new shared memory."""
    size = count * dtype.width // 8
    start = allocate_shared(dtype, size, alignment, [ir.SharedBuffer(name, 0, size)])
    return cute.make_tensor(cute.recast_ptr(start, dtype=dtype), cute.make_layout(count))


def mbarrier(name="ready"):
    return shared(cute.Int64, 1, name, 8).iterator


def thread():
    return cute.arch.thread_idx()[0]


def block():
    return cute.arch.block_idx()[0]


def words(tensor, written, type=ir.F32):
    """Return all of a register tensor as an operand of a WGMMA."""
    array = tensor.iterator.array
    return ir.Registers(array, type, tuple(range(0, array.count * array.type.bytes, 4)), written)


def descriptor(tensor, leading, stride, swizzle_bytes=0, offset=0):
    """Return a matrix descriptor, put together from the PTX ISA's table."""
    address = cute.Uint64(tensor.iterator.address + offset)
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle_bytes]
    return (address & 0x3FFFF) >> 4 | cute.Uint64(leading << 12 | stride << 28 | mode << 62)


@dataclass(eq=False)
class Mapped:
    """An argument that the kernel gets as a tensor map. `box` goes from the innermost out."""

    array: np.ndarray
    box: tuple
    fields: dict = field(default_factory=dict)
    im2col: tuple = ()
    dims: tuple = ()
    bytes_before: int = 0


@dataclass(frozen=True, eq=False)
class Encoded:
    """A tensor map that the host has made."""

    value: ir.Value

    @property
    def address(self):
        return cute.Uint64.wrap(TensorMapAddress()(self.value))


def _encode(mapped, tensor):
    array = mapped.array
    fields = {"data_type": DataType.of(tensor.element_type.ir_type), **mapped.fields}
    encode = EncodeTensorMap(rank=array.ndim, box=mapped.box, im2col=bool(mapped.im2col), **fields)
    sizes = (*(mapped.dims or array.shape[::-1]), *array.strides[-2::-1])
    return Encoded(
        encode((tensor.iterator.address - mapped.bytes_before).ir, *sizes, *mapped.im2col)
    )


def _program(kernel, arguments, settings, after=None):
    @cute.jit
    def program(*tensors):
        rest = iter(tensors)
        passed = [
            _encode(each, next(rest)) if isinstance(each, Mapped)
            else next(rest) if isinstance(each, np.ndarray)
            else each
            for each in arguments
        ]  # fmt: skip
        if after:
            after(*passed).launch()
        kernel(*passed).launch(**settings, use_pdl=bool(after))

    arrays = [each.array if isinstance(each, Mapped) else each for each in arguments]
    return program, [each for each in arrays if isinstance(each, np.ndarray)]


def launch(device, kernel, *arguments, block=32, **settings):
    """Run a kernel on the `device` fixture. Arrays are updated in place."""
    program, arrays = _program(kernel, arguments, {"block": block, **settings})
    return device.run(program, *arrays)


def simulate(kernel, *arguments, block=32, after=None, **options):
    """Run a kernel on the simulator alone, with its options. It may overlap the one `after`."""
    names = options.keys() & {"grid", "cluster", "fallback_cluster", "cooperative"}
    settings = {"block": block} | {name: options.pop(name) for name in names}
    program, arrays = _program(kernel, arguments, settings, after)
    with warploom.simulate(**options):
        program(*[from_dlpack(array, assumed_align=16) for array in arrays])


@contextmanager
def breaks(rule, *phrases):
    """Expect the error of a rule, in a short report that has all the phrases."""
    with pytest.raises(RULES[rule].error) as caught:
        yield caught
    report = str(caught.value)
    assert caught.value.rule == rule, report
    assert len(report.splitlines()) < 25, report
    for phrase in phrases:
        assert phrase in report, report


def check_twins(kernel, rule, phrases, arguments, **settings):
    """Under every schedule, a kernel must break a rule unless its first argument mends it.

    The report must name the kernel's file, and be the same when the run is repeated.
    """

    def report(**run):
        with breaks(rule, *phrases, kernel.__wrapped__.__code__.co_filename) as caught:
            simulate(kernel, False, *arguments(), **run, **settings)
        return str(caught.value)

    for seed, schedule in enumerate(SCHEDULES):
        simulate(kernel, True, *arguments(), seed=seed, schedule=schedule, **settings)
        assert report(seed=seed, schedule=schedule) == report(seed=seed, schedule=schedule)


def twins(rule, *phrases, arguments=tuple, **settings):
    """Turn a kernel whose first parameter says whether it is mended into a test of both forms."""

    def decorate(function):
        def test():
            check_twins(cute.kernel(function), rule, phrases, arguments, **settings)

        test.rule = rule
        return test

    return decorate


@cute.jit
def initialised(count, name="ready"):
    """Return a new mbarrier that the whole cluster may use."""
    barrier = mbarrier(name)
    if thread() == 0:
        cute.arch.mbarrier_init(barrier, count)
    cluster_sync()
    return barrier


def cluster_sync():
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()


def zeros(shape, dtype=np.int32):
    return aligned(np.zeros(shape, dtype))


def aligned(array):
    """Return a copy that is aligned as a GPU's allocations are."""
    raw = np.empty(array.nbytes + 256, np.uint8)
    copy = raw[-raw.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def counting(shape, dtype=np.int32):
    """Return an array that holds 1, 2, 3 and so on."""
    return aligned(np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype))
