import numpy as np
import pytest

from warploom import cute


def test_tuples_are_joined_and_transformed():
    assert cute.tuple_cat(1, (2, (3,)), ()) == (1, 2, (3,))
    assert cute.transform_apply((1, 2), (3, 4), f=lambda x, y: x + y, g=lambda *xs: xs) == (4, 6)
    assert cute.transform_apply(5, f=lambda x: (x, x), g=cute.tuple_cat) == (5, 5)
    assert cute.filter_tuple((1, 2, 3, 4), lambda x: (x,) * (x % 2)) == (1, 3)
    assert cute.filter_tuple((1, 2), f=lambda x: (x, x)) == (1, 1, 2, 2)
    assert (cute.wrap(1), cute.wrap((1, 2)), cute.unwrap(((1, 2),))) == ((1,), (1, 2), (1, 2))


def test_a_basis_names_a_mode():
    basis = cute.ScaledBasis(5, [0, 1])
    assert (cute.basis_value(basis), cute.basis_value(7)) == (5, 7)
    assert cute.basis_get(basis, ((10, 20), 30)) == 20
    assert cute.basis_get(1, (10, 20)) == (10, 20)


def test_a_coordinate_is_incremented(device):
    shape = (2, (3, 2))

    @cute.kernel
    def kernel(out):
        x = cute.arch.thread_idx()[0]
        out[x] = cute.crd2idx(cute.increment_coord(cute.idx2crd(x, shape), shape), shape)

    out = np.zeros(12, np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(block=12)), out)
    assert out.tolist() == [*range(1, 12), 0]
    assert cute.increment_coord((1, (2, 0)), shape) == (0, (0, 1))
    with pytest.raises(ValueError, match="not nested as"):
        cute.increment_coord((1, 2), shape)


def test_the_nullspace_is_what_a_layout_maps_to_zero():
    layout = cute.make_layout((2, (3, 4)), stride=(0, (1, 0)))
    space = cute.nullspace(layout)
    assert [space(i) for i in range(8)] == [i for i in range(24) if layout(i) == 0]
    assert str(cute.nullspace(cute.make_layout(4))) == "1:0"


def test_a_layout_is_split_from_its_swizzle():
    plain, swizzle = cute.make_layout((8, 64)), cute.make_swizzle(3, 3, 3)
    both = cute.make_composed_layout(swizzle, 0, plain)
    assert (cute.get_swizzle_portion(both), cute.get_nonswizzle_portion(both)) == (swizzle, plain)
    assert cute.get_swizzle_portion(plain).num_bits == 0


def test_ratios():
    assert cute.Ratio(1, 2) * cute.Ratio(3, 4) == cute.Ratio(3, 8)
    assert (6 * cute.Ratio(2, 3)).is_integral()
    assert cute.Ratio(4, 6).reduced() == cute.Ratio(2, 3)
    assert (cute.Ratio(3, 2).to(float), cute.Ratio(3, 2).to(int)) == (1.5, 1)
    with pytest.raises(TypeError, match="of ints"):
        cute.Ratio(1.5, 2)
