from dataclasses import dataclass

import pytest
import torch
from runtime.fake_tensors import OnFakeGpu
from runtime.programs import element, host, kernel

import warploom
from warploom import cute, ir
from warploom.cute.runtime import from_dlpack
from warploom.hw.spaces import Space
from warploom.hw.tensor_map import DataType
from warploom.ir import F32, S32, U32, U64
from warploom.isa.arithmetic import Add
from warploom.isa.atomic import Atomic, Reduce
from warploom.isa.bulk_copy import BulkCopy, TensorLoad, TensorStore
from warploom.isa.inline.instruction import InlinePtx
from warploom.isa.logic import And, Compare, Select
from warploom.isa.memory import Load, Store, ToGeneric
from warploom.isa.tensor_map import (
    EncodeTensorMap,
    PublishTensorMap,
    ReplaceInTensorMap,
    TensorMapAddress,
)
from warploom.runtime.writes import writes_of

GLOBAL, SHARED = Space.GLOBAL, Space.SHARED
put = Store(GLOBAL, F32)


def through_a_variable(a, b, c):
    held = ir.Variable(U64)
    ir.Assign(held)(b)
    put(ir.Read(held)(), Load(GLOBAL, F32)(a))


def through_shared_memory(a, b, c):
    Store(SHARED, U64)(1024, b)
    put(Load(SHARED, U64)(1024), Load(GLOBAL, F32)(a))


def ptx(text):
    return lambda a, b, c: InlinePtx(text, (), (U64, U64, U64))(a, b, c)


def written_by(body, prepare=lambda address: address):
    def launch(*addresses):
        a, b = map(prepare, addresses[:2])
        with kernel():
            body(a, b, addresses[2])

    writes = writes_of(host([U64] * 3, launch).function)
    return tuple("".join("abc"[at] for at in sorted(found)) for found in writes)


@pytest.mark.parametrize(
    ("body", "written"),
    [
        (lambda a, b, c: put(b, Load(GLOBAL, F32)(a)), "b"),
        (lambda a, b, c: put(element(c, Load(GLOBAL, S32)(a)), Load(GLOBAL, F32)(b)), "c"),
        (lambda a, b, c: put(Select(U64)(Compare(U64, "==")(a, 0), b, c), 1.0), "bc"),
        (lambda a, b, c: put(Add(U64)(b, And(U64)(a, 15)), 1.0), "b"),
        (lambda a, b, c: Store(GLOBAL, U64)(b, a), "b"),
        (lambda a, b, c: Store(Space.GENERIC, F32)(ToGeneric(SHARED)(1024), 1.0), ""),
        (lambda a, b, c: Reduce(GLOBAL, "add", F32)(a, 1.0), "a"),
        (lambda a, b, c: put(element(c, Atomic(GLOBAL, "add", S32)(a, 1)), 1.0), "ac"),
        (lambda a, b, c: BulkCopy(GLOBAL, SHARED)(b, 1024, 16), "b"),
        (lambda a, b, c: BulkCopy(Space.SHARED_CLUSTER, GLOBAL)(1024, b, 16, 2048), ""),
        (through_a_variable, "b"),
        (through_shared_memory, "b"),
        (ptx(".reg .b32 t; ld.global.b32 t, [$0]; st.global.b32 [$1+4], t;"), "b"),
        (ptx(".reg .b64 p; add.u64 p, $2, 8; @q red.add.u32 [p], 1;"), "c"),
        (ptx(".reg .b32 t; atom.global.add.u32 t, [$0], 1; prefetch.global.L2 [$1];"), "a"),
        (ptx("cp.async.ca.shared.global [s], [$0], 4; multimem.st.b32 [$1], 0;"), "b"),
        (ptx("cp.async.bulk.global.shared::cta.bulk_group [$2], [s], 16;"), "c"),
    ],
)
def test_only_what_a_store_can_reach_is_written(body, written):
    assert written_by(body) == (written, "")


def test_a_store_through_a_table_may_write_what_is_passed_for_no_other_reason():
    body = lambda a, b, c: put(Load(GLOBAL, U64)(a), Load(GLOBAL, F32)(b))  # noqa: E731
    assert written_by(body) == ("", "c")


def test_tensor_maps_are_followed():
    def tensor_map(address):
        return EncodeTensorMap(DataType.FLOAT32, 1, (32,))(address, 64)

    def directly(a, b, c):
        TensorLoad(1)(1024, TensorMapAddress()(a), 0, 2048)
        TensorStore(1)(TensorMapAddress()(b), 0, 1024)

    def edited(a, b, c):
        TensorLoad(1)(1024, TensorMapAddress()(a), 0, 2048)
        Store(SHARED, U32)(4096, Load(Space.GENERIC, U32)(TensorMapAddress()(b)))
        ReplaceInTensorMap(SHARED, "global_dim", 0)(4096, 32)
        PublishTensorMap()(c, 4096)
        TensorStore(1)(c, 0, 1024)

    assert written_by(directly, tensor_map) == ("b", "")
    assert written_by(edited, tensor_map) == ("bc", "")


@pytest.mark.parametrize(("start", "suspected"), [(None, set()), ("given", set()), ("found", {3})])
def test_maps_that_a_kernel_edits_lead_only_to_what_it_stores_through(start, suspected):
    def launch(source, destination, workspace, unused):
        maps = [EncodeTensorMap(DataType.FLOAT32, 1, (32,))(x, 64) for x in (source, destination)]
        with kernel():
            for only_loads, tensor_map, base in zip((True, False), maps, (source, destination)):
                word = Load(Space.GENERIC, U32)(TensorMapAddress(only_loads)(tensor_map))
                Store(SHARED, U32)(4096, word)
                if start:
                    found = Load(GLOBAL, U64)(workspace)
                    address = Add(U64)(base, found) if start == "given" else found
                    ReplaceInTensorMap(SHARED, "global_address", None, only_loads)(4096, address)
            PublishTensorMap()(workspace, 4096)
            TensorStore(1)(workspace, 0, 1024)

    assert writes_of(host([U64] * 4, launch).function) == ({1, 2}, suspected)


@dataclass
class Pair:
    source: cute.Tensor
    destination: cute.Tensor


@cute.kernel
def copy_kernel(source, destination):
    destination[0] = source[0]


@cute.jit
def copy(first, second=None):
    if warploom.const_expr(isinstance(first, Pair)):
        first, second = first.source, first.destination
    elif warploom.const_expr(isinstance(first, dict)):
        first, second = first["source"], first["destination"]
    elif warploom.const_expr(second is None):
        first, second = first
    copy_kernel(first, second).launch(grid=1, block=1)


@pytest.fixture(params=["simulator", "fake", pytest.param("real", marks=pytest.mark.gpu)])
def move(request):
    if request.param == "real":
        return torch.Tensor.cuda
    request.getfixturevalue("gpu" if request.param == "fake" else "simulator")
    return (lambda x: x.as_subclass(OnFakeGpu)) if request.param == "fake" else lambda x: x


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "pack",
    [
        lambda x, y: ((x, y), {}),
        lambda x, y: ((), {"second": y, "first": x}),
        lambda x, y: ((from_dlpack(x), from_dlpack(y)), {}),
        lambda x, y: (([x, from_dlpack(y)], None), {}),
        lambda x, y: ((Pair(x, y), None), {}),
        lambda x, y: (({"source": x, "destination": y}, None), {}),
    ],
)
def test_each_call_raises_the_version_of_what_it_writes(move, pack, is_compiled):
    source, destination = move(torch.ones(4)), move(torch.zeros(4))
    args, kwargs = pack(source, destination)
    function = cute.compile(copy, *args, **kwargs) if is_compiled else copy
    assert destination._version == 0
    alias = destination.data  # It has the same address, and a counter of its own.
    for written in (destination, destination, alias, destination):
        args, kwargs = pack(source, written)
        function(*args, **kwargs)
    assert (source._version, destination._version, alias._version) == (0, 3, 1)


def test_autograd_notices_that_a_saved_tensor_was_written(simulator):
    weight, saved = torch.ones(4, requires_grad=True), torch.ones(4)
    loss = (weight * saved).sum()
    copy(saved, torch.zeros(4))
    loss.backward(retain_graph=True)
    copy(torch.zeros(4), saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_an_inference_tensor_may_be_written(simulator):
    with torch.inference_mode():
        destination = torch.zeros(4)
    copy(torch.ones(4), destination)
    assert destination[0] == 1


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
def test_the_shipped_gemms_write_none_of_their_inputs(arch):
    a, b, residual, out = (torch.ones(16, 16, dtype=torch.bfloat16) for _ in range(4))
    with warploom.simulate(arch):
        warploom.matmul(a, b, out, lambda accum, residual: accum + residual, residual=residual)
    assert (a._version, b._version, residual._version) == (0, 0, 0)
    assert out._version > 0
