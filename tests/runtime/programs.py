"""Small host functions and kernels, built directly in the IR."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from warploom import ir
from warploom.hw.spaces import Space
from warploom.hw.tensor_map import DataType, SwizzleMode
from warploom.ir import F32, S32, U64
from warploom.isa.arithmetic import Add, Mul
from warploom.isa.conversion import convert
from warploom.isa.host import Launch
from warploom.isa.instruction import DeviceInstruction
from warploom.isa.memory import Load, Store
from warploom.isa.special import SpecialRegister
from warploom.isa.tensor_map import EncodeTensorMap, PrefetchTensorMap, TensorMapAddress
from warploom.locations import Location
from warploom.runtime import ArrayView, Device, Executable

GPU = Device(0, ir.SM_90A)
SIMULATOR = Device(None, ir.SM_90A)
ONES = (1, 1, 1)


@dataclass(frozen=True)
class Ptx(DeviceInstruction):
    """Any text, which uses any values."""

    text: str = ""
    types: tuple = ()

    @property
    def operand_types(self):
        return self.types

    def ptx(self, *names):
        return self.text

    def execute(self, warp, *operands):
        pass


def use(*values):
    Ptx("", tuple(value.type for value in values))(*values)


def host(types, body, target=ir.SM_90A, options=None):
    function = ir.Function("program", target, Location.of_caller())
    with ir.building(function):
        body(*[function.add_parameter(type) for type in types])
    ir.prune(function)
    return Executable(function, options)


@contextmanager
def kernel(grid=ONES, block=(32, 1, 1), cluster=None, smem=0, allocated=0, stream=None, **flags):
    """Trace the `with` body as a kernel, and launch it."""

    def static(extents):
        return extents and tuple(each if isinstance(each, int) else None for each in extents)

    traced = ir.Kernel(
        "work",
        ir.current().function.target,
        Location.of_caller(),
        grid=static(grid),
        block=static(block),
        cluster=static(cluster),
        max_threads=flags.pop("max_threads", None),
        shared_bytes=allocated,
    )
    with ir.building(traced):
        yield
    ir.prune(traced)
    launch = Launch(traced, stream is not None, **flags)
    launch(*grid, *block, *cluster or ONES, smem, stream or 0, *traced.arguments)


def empty(**launch):
    """One launch of a kernel that does nothing."""

    def body():
        with kernel(**launch):
            pass

    return host([], body, launch.pop("target", ir.SM_90A), launch.pop("options", None))


def element(base, index):
    return Add(U64)(base, Mul(U64)(convert(index, U64), 4))


def scale(**settings):
    """(source, destination, factor, count): each of `count` threads scales a float."""

    def body(source, destination, factor, count):
        with kernel(block=(count, 1, 1)):
            thread = SpecialRegister("tid.x")()
            value = Load(Space.GLOBAL, F32)(element(source, thread))
            Store(Space.GLOBAL, F32)(element(destination, thread), Mul(F32)(value, factor))

    return host([U64, U64, F32, S32], body, **settings)


def prefetching(encoder=None):
    """(blocks, *the encoder's operands): a kernel that is given a tensor map."""
    encoder = encoder or EncodeTensorMap(DataType.BFLOAT16, 2, (64, 8), None, SwizzleMode.BYTES_128)

    def body(blocks, *operands):
        tensor_map = encoder(*operands)
        with kernel(grid=(blocks, 1, 1)):
            PrefetchTensorMap()(TensorMapAddress()(tensor_map))

    return host([S32, *encoder.operand_types], body)


def on_gpu(gpu, array, device=0):
    """The view of a flat array that the fake driver holds."""
    return ArrayView(gpu.allocate(array, device), array.shape, (1,), array.dtype.name, device)


def planned(program, chosen, views, numbers):
    """Return a function that makes a program's launches, or None if it does more than launch."""
    prepared = program.prepare(chosen, views, numbers)
    return prepared and partial(*prepared)
