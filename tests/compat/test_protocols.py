import ctypes
from dataclasses import dataclass
from typing import NamedTuple

import cutlass
import numpy as np
import pytest
from cutlass import Float32, Int32, cute, pipeline
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm
from cutlass.cute.runtime import from_dlpack
from cutlass.cutlass_dsl import extract_mlir_values, new_from_mlir_values


@dataclass
class Plain:
    size: int
    parts: tuple


def test_values_are_found_in_any_object_and_replaced_in_a_copy():
    layout = cute.make_layout((2, 3))
    before = Plain(4, (Int32(1), [layout, None, Float32(2)]))
    assert extract_mlir_values(before) == [1, layout, 2.0]
    after = new_from_mlir_values(before, [Int32(5), layout, Float32(6)])
    assert after == Plain(4, (5, [layout, None, 6.0]))
    assert before.parts[0] == 1
    with pytest.raises(ValueError, match="takes 3 values, not 1"):
        new_from_mlir_values(before, [Int32(5)])


def test_the_librarys_objects_have_the_methods():
    state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, 3)
    values = state.__extract_mlir_values__()
    state.advance()
    assert (state.index, state.__new_from_mlir_values__(values).index) == (1, 0)


class Scaled:
    """Passes a tensor, and a number that is no attribute of its own."""

    def __init__(self, tensor, factor):
        self.tensor, self.read_factor = tensor, lambda: factor

    def __get_mlir_types__(self):
        return [*self.tensor.__get_mlir_types__(), Int32.mlir_type]

    def __c_pointers__(self):
        self.cell = ctypes.c_int32(self.read_factor())
        return [
            *self.tensor.__c_pointers__(),
            ctypes.cast(ctypes.pointer(self.cell), ctypes.c_void_p),
        ]

    def __new_from_mlir_values__(self, values):
        return self.tensor.__new_from_mlir_values__(values[:1]), values[1]


@cute.kernel
def scale_kernel(tensor, factor):
    tensor[cute.arch.thread_idx()[0]] *= factor


@cute.jit
def scale(argument):
    scale_kernel(*argument).launch(grid=1, block=4)


def test_a_jit_argument_passes_new_values_at_each_call(device):
    first, second = (device.put(np.arange(4, dtype=np.int32)) for _ in range(2))
    compiled = cute.compile(scale, Scaled(from_dlpack(first), 0))
    compiled(Scaled(from_dlpack(second), 3))
    scale(Scaled(from_dlpack(first), -2))
    assert device.get(first).tolist() == [0, -2, -4, -6]
    assert device.get(second).tolist() == [0, 3, 6, 9]
    with pytest.raises(TypeError, match="is no JitArgument"):
        compiled(3)


def test_a_registered_adapter_converts_a_foreign_object(simulator):
    class Foreign:
        def __init__(self, data, factor):
            self.data, self.factor = data, factor

    cutlass.register_jit_arg_adapter(Foreign)(lambda x: Scaled(from_dlpack(x.data), x.factor))
    data = np.ones(4, np.int32)
    compiled = cute.compile(scale, Foreign(data, 1))
    compiled(Foreign(data, 5))
    assert data.tolist() == [5] * 4


def test_a_c_struct_is_passed_member_by_member(simulator):
    class Header(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_int8), ("data", ctypes.c_void_p), ("at", ctypes.c_int32))

        def __get_mlir_types__(self):
            return [llvm.StructType.get_literal([cutlass.Int8, llvm.PointerType.get(), Int32])]

        def __c_pointers__(self):
            return [ctypes.addressof(self)]

        def __new_from_mlir_values__(self, values):
            return HeaderValue(values[0])

    class HeaderValue(ir.Value):
        pass

    @cute.jit
    def read(header):
        tag, data, at = (llvm.extractvalue(None, header, [n]) for n in range(3))
        return tag + (cute.make_ptr(Float32, data) + at).load()

    data = np.arange(8, dtype=np.float32)
    assert read(Header(-3, data.ctypes.data, 5)) == 2.0


def test_a_participants_state_has_its_private_name():
    state = object()
    assert pipeline.PipelineProducer(None, state, None)._PipelineProducer__state is state


class Nested:
    def __init__(self, count, pair):
        self.count, self.pair = count, pair

    def __extract_mlir_values__(self):
        return {"count": self.count, "pair": extract_mlir_values(self.pair, structured=True)}

    def __new_from_mlir_values__(self, values):
        pair = new_from_mlir_values(self.pair, values["pair"], structured=True)
        return Nested(values["count"], pair)


def test_values_may_be_extracted_as_a_tree():
    nested = Nested(Int32(1), [Float32(2), Int32(3)])
    made = new_from_mlir_values(nested, [value + 1 for value in extract_mlir_values(nested)])
    assert [number.value for number in (made.count, *made.pair)] == [2, 3, 4]
    text = cutlass.base_dsl.dsl.debug_print_mlir_values(made)
    assert text.split("\n")[:4] == ["Nested:", "  count: Int32", "  pair:", "    0: Float32"]


class Listed(NamedTuple):
    """Its protocol only lists its fields."""

    out: cute.Tensor
    value: Int32

    def __c_pointers__(self):
        return [pointer for field in self for pointer in cutlass.cutlass_dsl.get_c_pointers(field)]

    def __get_mlir_types__(self):
        return [type for field in self for type in cutlass.cutlass_dsl.get_mlir_types(field)]

    def __new_from_mlir_values__(self, values):
        return Listed(*values)


def test_a_tuple_that_lists_its_fields_takes_arrays_and_python_numbers(device):
    @cute.kernel
    def fill(listed):
        listed.out[0] = listed.value

    host = cute.jit(lambda listed: fill(listed).launch())
    out = device.put(np.zeros(1, np.int32))
    cute.compile(host, Listed(from_dlpack(out), Int32(0)))(Listed(out, 7))
    assert device.get(out).tolist() == [7]
