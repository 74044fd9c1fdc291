"""Whatever modifiers an instruction accepts, the assembler accepts too."""

from functools import partial
from itertools import product

import pytest

from warploom import codegen, ir, runtime
from warploom.hw.spaces import Space
from warploom.ir import BF16, E4M3, E5M2, F16, F32, F64, S8, S32, S64, U8, U16, U32, U64
from warploom.isa import (
    async_copy,
    atomic,
    barrier,
    bits,
    bulk_copy,
    collective,
    execution,
    fence,
    floating,
    functions,
    launch_control,
    matrix,
    mbarrier,
    memory,
    narrowing,
    tcgen05,
    tensor_map,
    tensor_memory,
)
from warploom.isa.conversion import RoundToTf32
from warploom.isa.inline import InlinePtx
from warploom.isa.registers import declare_array
from warploom.isa.wgmma import Wgmma
from warploom.runtime.nvrtc import compile_cuda

BOTH = (False, True)
ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
SCOPES = ("cta", "cluster")
TYPES = (U16, U32, S32, U64, S64, F16, BF16, F32, F64)
OPERATIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas")
FIELDS = ("global_address", "rank", "box_dim", "global_stride", "elemtype", "fill_mode")
FLOATS = (F16, BF16, F32, F64)
RANKS = range(1, 6)

# For each class, the choices for its first fields.
CHOICES = [
    (memory.Load, Space, [F32], [1], ORDERS, [None, "cluster"], [None, "no_allocate"],
     [None, "cg", "lu"], BOTH, [None, 64], BOTH),
    (memory.Store, Space, [F32], [1], ORDERS, [None, "gpu"], [None, "evict_last"],
     [None, "wt"], BOTH),
    (memory.Prefetch, Space, ["L1", "L2"], [None, "evict_last"]),
    (execution.PerformanceEvent, [1, 5, 1 << 16]),
    (atomic.Reduce, Space, ["add"], [F16, F32], ["relaxed"], ["gpu"], BOTH, [1, 2], [True]),
    (atomic.Atomic, Space, ["add", "cas"], [U32], ["relaxed"], ["gpu"], [False], [1], [True]),
    (mbarrier.MbarrierArrive, BOTH, BOTH, [False], ORDERS, SCOPES, BOTH, [True]),
    (mbarrier.MbarrierTest, BOTH, ["acquire"], SCOPES, BOTH, BOTH),
    (fence.Fence, ORDERS, SCOPES, [True]),
    (fence.RestrictedProxyFence, ORDERS),
    (bits.SaturatingPack, [2, 4, 8, 16], BOTH),
    (bits.HalfDotProduct, BOTH, BOTH, BOTH),
    (atomic.Atomic, Space, OPERATIONS, TYPES, ["acq_rel"], ["gpu"], BOTH, [1, 2, 4]),
    (atomic.Reduce, Space, OPERATIONS, TYPES, ["release"], ["cta"], BOTH, [1, 2, 4]),
    (barrier.BarrierReduce, ["popc", "and", "or"], BOTH, BOTH),
    (mbarrier.MbarrierArrive, BOTH, BOTH, BOTH, ORDERS, SCOPES, BOTH),
    (mbarrier.MbarrierExpect, BOTH, SCOPES),
    (mbarrier.MbarrierWait, BOTH, ORDERS, SCOPES, BOTH),
    (fence.Fence, ORDERS, [*SCOPES, "gpu", "sys"]),
    (fence.ProxyFence, ["async", "alias"], Space),
    (async_copy.CopyAsync, [4, 8, 16], ["ca", "cg"], BOTH, [None, 128], BOTH),
    (async_copy.StoreAsync, TYPES, [1, 2, 4]),
    (async_copy.ReduceAsync, OPERATIONS, TYPES),
    (bulk_copy.BulkCopy, Space, Space, BOTH, BOTH, [None, *OPERATIONS], TYPES),
    (bulk_copy.TensorLoad, RANKS, BOTH, BOTH, BOTH),
    (bulk_copy.TensorStore, RANKS, BOTH, BOTH, [None, "add", "xor"]),
    (bulk_copy.TensorPrefetch, RANKS, BOTH, BOTH),
    (tensor_map.ReplaceInTensorMap, Space, FIELDS, [None, 1]),
    (floating.Rounded, FLOATS, ["add", "mul", "fma", "div", "rcp", "sqrt"], ["rn", "rm"],
     BOTH, BOTH, BOTH),
    (floating.FloatExtremum, FLOATS, BOTH, BOTH, BOTH),
    (floating.RoundedConvert, (S8, *TYPES), (S8, *TYPES), ["rn", "rp"], BOTH),
    (narrowing.NarrowPair, (E4M3, E5M2, *FLOATS), ["rn", "rz"], BOTH, BOTH),
    (functions.Approximate, FLOATS, ["ex2", "lg2", "tanh", "rcp", "rsqrt", "div.full"], BOTH),
    (matrix.SparseMma, [(16, 8, k) for k in (8, 16, 32, 64)], *[(E4M3, S8, F16, BF16, F32)] * 2,
     (S32, F16, F32), BOTH, [0, 1, 3]),
    (matrix.Mma, list(product((8, 16), [8], (4, 8, 16, 32))), *[(E4M3, S8, U8, *FLOATS)] * 2,
     (S32, *FLOATS), BOTH),
]  # fmt: skip

SHAPES = ("32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b")
BLACKWELL_CHOICES = [
    (tensor_memory.LoadTmem, SHAPES, [1, 8], BOTH, [None, 8], [U32, F32]),
    (tensor_memory.StoreTmem, SHAPES, [1, 8], BOTH, [None, 8], [U32, F32]),
    (tensor_memory.WaitTmem, ["ld", "st"]),
    (tcgen05.ThreadSyncFence, ["before", "after"]),
    (launch_control.TryCancel, BOTH),
    (launch_control.IsCancelled,),
    (launch_control.CancelledBlock, "xyz"),
    (narrowing.NarrowPair, (ir.E2M1, ir.E2M3, ir.UE8M0), ["rn", "rz", "rp"], BOTH, BOTH),
    (tensor_memory.LoadReduceTmem, SHAPES, [2], [0], [None, 8], [S32, F32], ["min"], BOTH, BOTH),
    (RoundToTf32, ["rna", "rn", "rz"], BOTH, BOTH),
    *[(kind, Space, [F32, ir.U64], [4, 8]) for kind in (memory.Load, memory.Store)],
    (matrix.LoadByteMatrix, [1, 2], [4, 6, 8]),
    (matrix.LoadPackedMatrix, [1, 4], [4, 6]),
    (memory.StoreBulk,),
    (collective.FloatWarpReduce, ["min", "max"], BOTH, BOTH),
    (bulk_copy.BulkCopy, Space, Space, [False], BOTH, [None], [None], [True]),
    (tcgen05.Umma, ["f16", "i8"], [1], BOTH, BOTH, [None], [False], [0], [None, "use"], [False],
     [False], [0, 3], BOTH),
    (matrix.StoreByteMatrix, [1, 2, 4]),
    (floating.RoundedPair, ["add", "sub", "mul", "fma"], ["rn", "rm"], BOTH),
    (tensor_map.ReplaceInTensorMap, Space, FIELDS, [None, 1]),
    (execution.SetMaxRegisters, [40], [False]),
]  # fmt: skip


def blackwell_choices(group):
    """A kernel may use only one cta_group."""
    kinds = ("f16", "tf32", "f8f6f4", "i8", "mxf8f6f4", "mxf4", "mxf4nvf4")
    copies = ("128x256b", "4x256b", "128x128b", "64x128b", "32x128b")
    multicasts = (None, "warpx2::02_13", "warpx2::01_23", "warpx4")
    return [
        (tensor_memory.AllocateTmem, [group]),
        (tensor_memory.FreeTmem, [group]),
        (tensor_memory.RelinquishTmem, [group]),
        (
            tcgen05.Umma,
            kinds,
            [group],
            BOTH,
            BOTH,
            [None, 16, 32],
            BOTH,
            [0, 3],
            [None, "fill"],
            BOTH,
        ),
        (tcgen05.CopyToTmem, copies, [group], multicasts, [None, "b4x16_p64", "b6x16_p32"]),
        (tcgen05.ShiftTmem, [group]),
        (tcgen05.UmmaCommit, [group], BOTH),
        (bulk_copy.TensorLoad, [2, 3], BOTH, BOTH, BOTH, [group]),
        (partial(bulk_copy.TensorLoad, four_rows=True), [2], BOTH, BOTH, BOTH, [group]),
        (partial(bulk_copy.TensorStore, four_rows=True), [2], BOTH, BOTH),
        (partial(bulk_copy.TensorPrefetch, four_rows=True), [2], BOTH, BOTH),
        *BLACKWELL_CHOICES * (group == 1),
    ]


def accepted(kind, *choices):
    for fields in product(*choices):
        try:
            yield kind(*fields)
        except ValueError:
            continue


def compile_forms(target, instructions):
    kernel = ir.Kernel("every_form", target, block=(128, 1, 1))
    with ir.building(kernel):
        values = {type: kernel.add_parameter(type) for type in (ir.PRED, S8, *TYPES)}
        for each in instructions:
            result = each(*[values[type] for type in each.operand_types])
            result = result[0] if isinstance(result, tuple) else result
            if isinstance(result, ir.Value):  # What is pure and unused never reaches the assembler.
                InlinePtx("", inputs=(result.type,))(result)
    return compile_cuda(codegen.to_cuda(kernel).text, target, runtime.CompileOptions(0))


def assemble(target, instructions):
    """Return how many of the instructions that the target has were assembled."""
    available = []

    def forms():  # Some declare registers, so they are made while the kernel is built.
        available.extend(each for each in instructions if target.includes(each.needs))
        yield from available

    assert compile_forms(target, forms()).cubin
    return len(available)


@pytest.mark.parametrize("choices", CHOICES, ids=lambda choices: choices[0].__name__)
def test_every_form_assembles_where_it_says_it_exists(choices):
    newest = assemble(ir.SM_90A, accepted(*choices))
    assert newest > 1
    assert assemble(ir.SM_80, accepted(*choices)) <= newest


def test_every_form_of_wgmma_assembles():
    def forms():
        d, a = declare_array(F32, 8), ir.Registers(declare_array(U32, 4), U32, (0, 4, 8, 12), False)
        inputs = (F16, BF16, F32, E4M3, E5M2, S8, U8)
        for type in (F16, F32, S32):
            offsets = tuple(range(0, 8 * type.bytes, 4))
            words = ir.Registers(d, F32 if type is F32 else U32, offsets, True)
            choices = ([16], [type], inputs, inputs, [words], [None, a], *[BOTH] * 5)
            yield from accepted(Wgmma, *choices)

    assert assemble(ir.SM_90A, forms()) > 100


@pytest.mark.parametrize(
    ("arch", "group", "least"),
    [("sm_100a", 1, 250), ("sm_100a", 2, 150), ("sm_100f", 2, 100), ("sm_103a", 2, 100),
     ("sm_110a", 2, 100), ("sm_120a", 1, 40)],
)  # fmt: skip
def test_every_form_of_blackwell_assembles_where_it_says_it_exists(arch, group, least):
    forms = (form for choices in blackwell_choices(group) for form in accepted(*choices))
    assert assemble(ir.Target.parse(arch), forms) > least


def test_both_spellings_of_a_scale_block_give_the_same_machine_code(monkeypatch):
    kinds = ("mxf8f6f4", "mxf4", "mxf4nvf4")
    forms = list(accepted(tcgen05.Umma, kinds, [1], [False], BOTH, [16, 32]))
    older = compile_forms(ir.SM_100A, forms)
    monkeypatch.setattr(tcgen05.Umma, "spelled_for", lambda self, target: self)
    newer = compile_forms(ir.SM_100A, forms)
    assert older.ptx.count(".scale_vec::") == len(forms) and ".scale_vec::" not in newer.ptx
    assert older.cubin == newer.cubin
