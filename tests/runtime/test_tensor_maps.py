import pytest
from runtime.fake_driver import PRIMARY
from runtime.programs import GPU, SIMULATOR, prefetching

from warploom.hw.tensor_map import DataType, OobFill, SwizzleMode
from warploom.isa.tensor_map import EncodeTensorMap


def test_a_tiled_map_is_encoded_once_and_passed_by_value(gpu):
    gpu.parameter_sizes = (128,)
    program = prefetching()
    for address in (0x1000, 0x2010, 0x1000):
        program.run(GPU, [], [1, address, 640, 480, 1280])
    assert gpu.encodings == [[9, 2, 0x1000, [640, 480], [1280], [64, 8], [1, 1], 0, 3, 2, 0]]
    assert [each.arguments[0] for each in gpu.launches] == [
        address.to_bytes(8, "little") + bytes([1]) * 120 for address in (0x1000, 0x2010, 0x1000)
    ]


def test_an_im2col_map_is_encoded(gpu):
    encoder = EncodeTensorMap(
        DataType.FLOAT16, 4, (16, 64), None, SwizzleMode.BYTES_32, oob_fill=OobFill.NAN, im2col=True
    )
    dims, strides = [16, 10, 9, 2], [32, 320, 2880]
    prefetching(encoder).run(GPU, [], [1, 0x1000, *dims, *strides, -1, -2, 0, -1, 2, 3])
    assert gpu.encodings == [
        [6, 4, 0x1000, dims, strides, [-1, -2], [0, -1], 16, 64, [1, 2, 3, 1], 0, 1, 2, 1]
    ]


def test_a_map_of_one_dimension_still_gives_the_driver_strides(gpu):
    prefetching(EncodeTensorMap(DataType.FLOAT32, 1, (32,))).run(GPU, [], [1, 0x1000, 100])
    assert gpu.encodings[0][3:5] == [[100], []]


@pytest.mark.parametrize(
    ("rows", "stride", "expected"), [(2047, 128, 0), (2048, 128, 1 << 21), (2**30 + 1, 2**34, 0)]
)
def test_the_bit_that_drivers_set_wrongly_is_cleared_for_small_tensors(gpu, rows, stride, expected):
    gpu.contexts.append(PRIMARY[0])
    gpu.parameter_sizes = (16,)
    gpu.encodings += [None] * 254  # The next encoding is all ones.
    program = prefetching()
    for address in (0x1000, 0x2000):
        program.run(GPU, [], [1, address, 64, rows, stride])
        word = int.from_bytes(gpu.launches[-1].arguments[0][8:], "little")
        assert word == 2**64 - 1 - (1 << 21) + expected


@pytest.mark.parametrize("place", [GPU, SIMULATOR])
@pytest.mark.parametrize(
    ("operands", "cause"),
    [
        ([0x1002, 64, 64, 128], "address must be a multiple of 16"),
        ([0x1000, 64, 64, 130], "stride"),
        ([0x1000, 64, 0, 128], "dimension"),
    ],
)
def test_an_invalid_map_is_refused_at_the_line_that_made_it(gpu, place, operands, cause):
    with pytest.raises(ValueError, match=rf"(?s){cause}.*tensor_map = encoder"):
        prefetching().run(place, [], [1, *operands])
    assert not gpu.encodings
    assert not gpu.launches


@pytest.mark.parametrize("place", [GPU, SIMULATOR])
def test_an_empty_grid_needs_no_valid_map(gpu, place):
    assert prefetching().run(place, [], [0, 0, 64, 0, 128]) == ()
    assert not gpu.launches
