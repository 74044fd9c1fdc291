"""Inputs that TMA can't load reach the Hopper and Blackwell kernels by way of a copy."""

import numpy as np
import pytest
from narrow_inputs import narrow_input
from products import BF16, E4M3, Framed, grouped_product, integers, poisoned, wide

import warploom
from warploom import operators as ops
from warploom import runtime
from warploom.operators.dispatcher.choosing import candidates

#: The sm_80 kernel can't keep to some SMs, so even a tiny product is repacked.
FORCED = ops.PerformanceControls(allow_tf32=True, max_sms=2)


def first_choice(a, b, tf32=False):
    out = np.empty((a.shape[0], b.shape[1]), np.float32)
    sums = np.int32 if a.dtype == b.dtype == np.int8 else np.float32
    controls = ops.PerformanceControls(allow_tf32=tf32)
    problem = ops.GemmArguments(a, b, out, sums, performance=controls).problem()
    with warploom.simulate(arch="sm_90a", multiprocessors=132):
        device = runtime.device_properties(runtime.choose_device([]))
        family, config = next(candidates(ops.GemmArguments, problem, device))
    return family.__name__, getattr(config, "copies", None)


@pytest.mark.parametrize(
    ("dtype", "a", "b", "expected"),
    [
        (np.int8, (4096, 4096), (4096, 4096), ("Sm90RepackedGemmOperator", (None, "k"))),
        (BF16, (2048, 50257), (50257, 768), ("Sm90RepackedGemmOperator", ("k", None))),
        (BF16, (2049, 2049), (2049, 2049), ("Sm90RepackedGemmOperator", ("k", "k"))),
        (BF16, (2048, 2048), (2048, 2048), ("Sm90GemmOperator", None)),
        (BF16, (33, 33), (33, 33), ("Sm80GemmOperator", None)),
        (BF16, (1, 8191), (8191, 8191), ("Sm80GemmOperator", None)),
        (BF16, (2048, 2048), (2048, 1), ("Sm80GemmOperator", None)),
    ],
)
def test_a_copy_is_made_where_it_pays(dtype, a, b, expected):
    assert first_choice(np.empty(a, dtype), np.empty(b, dtype)) == expected


def test_mixed_inputs_are_copied_each_at_its_own_width(device):
    large = np.empty((4096, 4096), np.int8), np.empty((4096, 4096), BF16)
    assert first_choice(*large) == ("Sm90RepackedMixedInputGemmOperator", (None, "k"))
    a = integers((19, 70), np.float16)
    b, values = narrow_input(device, (21, 70), warploom.Int8, 32, layout="columns")
    left = Framed(device, a, "odd").view
    y = warploom.matmul(left, b, out_dtype=np.float32, performance=FORCED)
    np.testing.assert_array_equal(device.get(y), wide(a) @ values.T)


@pytest.mark.parametrize(
    ("m", "orders", "copies"),
    [(256, "CC", None), (16384, "CC", (None, "k")), (256, "FF", None), (256, "FC", ("k", None))],
)
def test_hopper_transposes_one_operand_of_tf32_itself(m, orders, copies):
    a, b = np.empty((m, 1024), np.float32, orders[0]), np.empty((1024, 8192), np.float32, orders[1])
    family, chosen = first_choice(a, b, tf32=True)
    assert family.startswith("Sm90") and chosen == copies


@pytest.mark.parametrize(
    ("dtype", "layouts"), [(BF16, ("odd", "strided")), (E4M3, ("columns", "rows"))]
)
def test_a_workspace_of_the_size_that_it_asks_for(device, dtype, layouts):
    a, b = integers((2, 19, 37), dtype), integers((37, 21), dtype, seed=1)
    left, right = (Framed(device, *each).view for each in zip((a, b), layouts))
    out = poisoned(device, (2, 19, 21), layout="odd")
    args = ops.GemmArguments(left, right, out.view, np.float32, performance=FORCED)
    operator = ops.get_operators(args, limit=1)[0]
    assert "Repacked" in operator.metadata.operator_name
    size = operator.get_workspace_size(args).size_bytes
    memory = device.put(np.full(size + 32, 0xFF, np.uint8))  # NaNs, which must reach no sum.
    operator.run(args, workspace=memory[16:-16])
    np.testing.assert_array_equal(out.read(), wide(a) @ wide(b))
    assert (np.delete(device.get(memory), slice(16, -16)) == 0xFF).all()


def test_a_broadcast_matrix_is_copied_once(device):
    a, b = integers((2, 1, 5, 9), np.float32), integers((3, 9, 7), np.float32, seed=1)
    result = warploom.matmul(device.put(a), device.put(b), performance=FORCED)
    np.testing.assert_array_equal(device.get(result), a @ b)


def test_groups_of_rows_and_of_k(device):
    ends = np.int32([5, 5, 18])
    x, w, dy = integers((21, 11)), integers((3, 11, 9), seed=1), integers((21, 9), seed=2)
    on_x, on_w, on_dy, offsets = map(device.put, (x, w, dy, ends))
    y = warploom.grouped_matmul(on_x, on_w, offsets, performance=FORCED)
    np.testing.assert_array_equal(wide(device.get(y)), grouped_product(x, w, ends))
    dw = warploom.grouped_matmul(on_x.T, on_dy, offsets, performance=FORCED)
    expected = [wide(x[i:j]).T @ wide(dy[i:j]) for i, j in zip([0, *ends], ends)]
    np.testing.assert_array_equal(wide(device.get(dw)), expected)


def test_blackwell():
    a, b = integers((2, 1, 19, 37)), integers((2, 37, 24), seed=1)
    with warploom.simulate(arch="sm_100a"):
        result = warploom.matmul(a, b, performance=FORCED)
    np.testing.assert_array_equal(wide(result), wide(a) @ wide(b))
