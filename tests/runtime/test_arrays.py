import gc
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

from warploom.runtime import describe, is_array, signature


class Exporter:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.__array = array

    def __dlpack__(self, **keywords):
        return self.__array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.__array.__dlpack_device__()


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


def test_importing_the_runtime_loads_neither_torch_nor_cuda():
    program = "import sys, warploom.runtime; print({'torch', 'cuda'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("wrap", [lambda x: x, Exporter, OldExporter, lambda x: x.__dlpack__()])
@pytest.mark.parametrize("library", [np, torch])
def test_a_slice_is_read_from_its_offset(library, wrap):
    whole = library.zeros((6, 10), dtype=library.float32)
    part = wrap(whole[2:, 3::2])
    assert is_array(part)
    view = describe(part)
    assert view[:5] == (describe(whole).address + 23 * 4, (4, 4), (10, 2), "float32", None)
    assert view.span == (view.address, view.address + 37 * 4)
    assert not view.read_only


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_every_library_gives_a_dtype_the_same_name(name):
    tensor = torch.empty(3, dtype=getattr(torch, name))
    array = np.empty(3, getattr(ml_dtypes, name, name))
    assert {describe(x).dtype for x in (tensor, Exporter(tensor), array)} == {name}
    start, end = describe(tensor).span
    assert end - start == array.nbytes


def test_spans_of_reversed_broadcast_empty_and_scalar_arrays():
    array = np.zeros((3, 4), np.int16)
    start = array.ctypes.data
    assert describe(array[::-1]).span == (start, start + 24)
    assert describe(np.broadcast_to(array[0], (9, 4))).span == (start, start + 8)
    assert describe(array[:0]).span == (start, start)
    assert describe(array[0, :1].reshape(())).span == (start, start + 2)


def test_any_stride_is_accepted_for_an_extent_of_one():
    assert describe(torch.zeros(32).as_strided((32, 1), (1, 1))).strides == (1, 1)
    odd = np.lib.stride_tricks.as_strided(np.zeros(32, np.float32), (32, 1), (4, 3))
    assert describe(odd).shape == (32, 1)


def test_a_tensor_that_requires_gradients_gives_its_storage():
    weight = torch.nn.Parameter(torch.ones(4))
    assert describe(weight).address == weight.data_ptr()
    assert signature([weight], [], []) == signature([weight.detach()], [], [])


def test_read_only_arrays_say_so():
    array = np.frombuffer(bytes(16), np.int32)
    assert describe(array).read_only
    assert describe(Exporter(array)).read_only


def test_a_view_keeps_its_memory_alive_and_no_longer():
    array = np.zeros(4)
    alive, view = weakref.ref(array), describe(Exporter(array))
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: torch.ones(2, dtype=torch.cfloat).conj(), ValueError, "conjugated"),
        (lambda: torch.ones(2, dtype=torch.cfloat).conj().imag, ValueError, "negated"),
        (lambda: torch.eye(2).to_sparse(), TypeError, "dense"),
        (lambda: torch.ones(2, device="meta"), ValueError, "meta"),
        (lambda: np.ones(2, np.dtype("f4").newbyteorder()), ValueError, "byte order"),
        (lambda: np.zeros(4, "i4,i1")["f0"], ValueError, "multiples"),
        (lambda: np.zeros(4, "i4,i1"), TypeError, "numbers"),
        (lambda: np.array([None]), TypeError, "numbers"),
        (lambda: [1.0], TypeError, "not list"),
    ],
)
def test_what_a_kernel_would_misread_is_refused(make, error, cause):
    with pytest.raises(error, match=cause):
        describe(make())


def test_a_consumed_capsule_is_refused():
    capsule = torch.ones(2).__dlpack__()
    torch.from_dlpack(capsule)
    with pytest.raises(ValueError, match="consumed"):
        describe(capsule)


def test_numbers_and_classes_are_not_arrays():
    assert not any(map(is_array, [1, np.float32(1), [1], None, np.ndarray, torch.Tensor]))
