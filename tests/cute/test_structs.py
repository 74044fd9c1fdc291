from __future__ import annotations

import ctypes

import numpy as np
import pytest

from warploom import CompileError, Float16, Float32, Int8, Int16, Int32, Int64, cute, utils


@cute.struct
class Complex:
    real: Float32
    imag: Float32


@cute.struct
class Mixed:
    flag: Int8
    values: cute.struct.MemRange[Int16, 3]
    wide: Int64
    number: Complex
    last: Int8


@cute.union
class Word:
    integer: Int32
    halves: cute.struct.MemRange[Float16, 3]
    single: Float32


def test_fields_are_laid_out_as_in_c():
    class Reference(ctypes.Structure):
        _fields_ = (
            ("flag", ctypes.c_int8),
            ("values", ctypes.c_int16 * 3),
            ("wide", ctypes.c_int64),
            ("number", ctypes.c_float * 2),
            ("last", ctypes.c_int8),
        )

    assert Mixed.size_in_bytes() == Mixed.__sizeof__() == ctypes.sizeof(Reference)
    assert Mixed.__alignof__() == ctypes.alignment(Reference)
    offsets = {name: offset for name, offset, _ in Mixed.buffers()}
    assert offsets["number.imag"] == Reference.number.offset + 4
    for name in ("flag", "values", "wide", "last"):
        assert offsets[name] == getattr(Reference, name).offset
    assert (Word.__sizeof__(), Word.__alignof__()) == (8, 4)


def test_alignment_and_empty_ranges():
    @cute.struct
    class Aligned:
        nothing: cute.struct.MemRange[Int64, 0]
        flag: Int8
        tile: cute.struct.Align[cute.struct.MemRange[Float16, 8], 128]
        number: cute.struct.Align[Complex, 32]

    assert [offset for _, offset, _ in Aligned.buffers()] == [0, 0, 128, 160, 164]
    assert (Aligned.__sizeof__(), Aligned.__alignof__()) == (256, 128)


def test_bad_fields_are_named():
    with pytest.raises(TypeError, match=r"Bad\.x.*not <class 'int'>"):

        @cute.struct
        class Bad:
            x: int

    with pytest.raises(CompileError, match=r"Unknown\.x.*missing"):

        @cute.struct
        class Unknown:
            x: cute.struct.MemRange[Int8, missing]  # noqa: F821

    with pytest.raises(ValueError, match="power of two"):
        cute.struct.Align[Int32, 24]


class Program:
    count = 8

    @cute.jit
    def __call__(self, out):
        dtype = out.element_type

        @cute.struct
        class Storage:
            mixed: Mixed
            word: Word
            tile: cute.struct.Align[cute.struct.MemRange[dtype, self.count * 2], 128]

        self.kernel(Storage, out).launch()

    @cute.kernel
    def kernel(self, storage_type, out):
        storage = utils.SmemAllocator().allocate(storage_type)
        assert storage.tile.data_ptr().alignment >= 128
        assert (storage.tile.size, storage.tile.size_in_bytes) == (16, 64)
        storage.mixed.wide = 1 << 33
        storage.mixed.number.imag = 2.5
        storage.word.integer = 0x40400000
        for i in range(3):
            storage.mixed.values[i] = 10 * i
        tile = storage.tile.get_tensor(cute.make_layout((self.count, 2)))
        tile.fill(7)
        out[0] = storage.mixed.wide.ptr.load()
        out[1] = storage.mixed.number.imag.ptr.load()
        out[2] = storage.word.single.ptr.load()
        out[3] = storage.mixed.values[2]
        out[4] = storage.tile[15]
        out[5] = storage.tile.get_tensor(4, dtype=Int32)[0] == Float32(7).bitcast(Int32)


def test_a_struct_defined_in_a_jit_method(device):
    out = np.zeros(6, np.float32)
    device.run(Program(), out)
    np.testing.assert_array_equal(out, [2.0**33, 2.5, 3.0, 20, 7, 1])
