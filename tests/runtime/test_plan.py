import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from warploom import Float32, Int32, cute
from warploom.cute.runtime import make_fake_compact_tensor, make_fake_stream, make_ptr
from warploom.runtime import LaunchPlan, PlanFormatError, load_plan
from warploom.runtime import plan as plans
from warploom.runtime.plan import Argument, Size


@cute.kernel
def scale_kernel(x, y, factor):
    row, column = cute.arch.block_idx()[0], cute.arch.thread_idx()[0]
    y[row, column] = x[row, column] * factor


@cute.jit
def scale(x, y, factor: Float32, rows_at_most: Int32, spare, stream):
    rows = min(x.shape[0], rows_at_most)
    scale_kernel(x, y, factor * 2).launch(grid=rows, block=32, stream=stream)


@pytest.fixture(scope="module")
def plan():
    rows = cute.sym_int(divisibility=2)
    x, y = (
        make_fake_compact_tensor(Float32, (rows, 32), stride_order=(1, 0), assumed_align=16)
        for _ in range(2)
    )
    arguments = x, y, 1.0, 1, make_ptr(Int32, 0), make_fake_stream()
    return cute.compile(scale, *arguments, options="--gpu-arch sm_90a").plan


def test_each_parameter_is_tied_to_an_argument(plan):
    layout = (Size(32, 2, 0), 32), (32, 1)
    assert plan.arguments == (
        Argument("x", "tensor", "Float32", 16, *layout),
        Argument("y", "tensor", "Float32", 16, *layout, is_written=True),
        Argument("factor", "scalar", "Float32"),
        Argument("rows_at_most", "scalar", "Int32"),
        Argument("spare", "pointer", "Int32", 4),
        Argument("stream", "stream"),
    )
    assert [each[:2] for each in plan.parameters] == [
        ("address", 0), ("extent", 0), ("address", 1), ("extent", 1), ("scalar", 2), ("scalar", 3),
        ("address", 4), ("stream", 5),
    ]  # fmt: skip


def test_a_saved_plan_is_the_same_plan(plan):
    read = LaunchPlan.from_bytes(plan.to_bytes())
    for name in ("name", "target", "arguments", "program", "kernels", "tensor_maps"):
        assert getattr(read, name) == getattr(plan, name)
    assert read.kernels[0].cubin.startswith(b"\x7fELF")


def test_damage_anywhere_is_refused(plan):
    data = plan.to_bytes()
    for at in [*range(64), *range(64, len(data), 97)]:
        flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        for damaged in (flipped, data[:at]):
            with pytest.raises(PlanFormatError, match=r"damaged|format version"):
                LaunchPlan.from_bytes(damaged)


def test_a_later_version_is_refused_by_its_number(plan, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(plans, "VERSION", 7)
        data = plan.to_bytes()
    with pytest.raises(
        PlanFormatError, match=r"version 7, and this warploom reads up to version 1"
    ):
        LaunchPlan.from_bytes(data)


def test_no_text_of_a_plan_is_run(plan, gpu):
    data = plan.to_bytes()
    *fields, _ = plans._HEADER.unpack_from(data)
    payload = data[plans._HEADER.size :].replace(b'"mul"', b'"1/0"')
    changed = LaunchPlan.from_bytes(plans._HEADER.pack(*fields, sha256(payload).digest()) + payload)
    with pytest.raises(ValueError, match="step that is not known"):
        load_plan(changed, 0).prepare([ROWS, ROWS, None, None, None, None])


ROWS = (6, 32), (32, 1)


def test_scalars_are_fixed_or_passed(plan, gpu):
    gpu.parameter_sizes = [4 if name == "f32" else 8 for name in plan.kernels[0].parameters]
    loaded = load_plan(plan, 1)
    loaded.prepare([ROWS, ROWS, None, 4, None, None])((0x100, 0x200, 0.1, 0, 9))
    loaded.prepare([ROWS, ROWS, 0.1, None, None, 8])((0x100, 0x200, 100, 0))
    first, second = gpu.launches
    assert (first.device, first.grid[0], first.stream) == (1, 4, 9)
    assert (second.grid[0], second.stream) == (6, 8)
    assert first.arguments == second.arguments
    assert np.float32(0.2).tobytes() in first.arguments


@pytest.mark.parametrize(
    ("layout", "values", "cause"),
    [
        (((5, 32), (32, 1)), None, r"`y.shape\[0\]` is 5, but must be a multiple of 2"),
        (((8, 32), (32, 1)), None, r"`y.shape\[0\]` is 8, but must equal `x.shape\[0\]`"),
        (((2**31, 32), (32, 1)), None, "does not fit in Int32"),
        (((-6, 32), (32, 1)), None, "negative"),
        (((6, 32), (64, 1)), None, r"`y.stride\[0\]` was compiled in as 32"),
        (((6,), (1,)), None, "must have 2 modes"),
        (ROWS, (0x100, 0x208, 1.0, 6, 0, 0), "`y` must be aligned to 16 bytes"),
        (ROWS, (0x100, 0x200, 1.0, 2**31, 0, 0), "`rows_at_most` is 2147483648"),
        (ROWS, (0x100, 0x200, 1.0, -1, 0, 0), r"(?s)negative extent.*scale_kernel\(x, y"),
    ],
)
def test_arguments_are_checked_as_in_a_call(plan, gpu, layout, values, cause):
    loaded = load_plan(LaunchPlan.from_bytes(plan.to_bytes()), 0)
    with pytest.raises(ValueError, match=cause):
        loaded.prepare([ROWS, layout, None, None, None, None])(values)
    assert not gpu.launches


def test_another_architecture_is_refused(plan, gpu):
    gpu.capability = (8, 0)
    with pytest.raises(ValueError, match=r"compiled for sm_90a, and can't run on cuda:0"):
        load_plan(plan, 0)


def test_loading_does_not_break_a_capture(plan, gpu):
    gpu.capturing.add(5)
    load_plan(plan, 0)
    assert len(gpu.functions) == 1
    assert gpu._thread.capture_mode == 0


def test_host_code_with_effects_has_no_plan():
    @cute.jit
    def chatty(count: Int32):
        cute.printf("{}", count)

    with pytest.raises(ValueError, match=r"(?s)chatty has no launch plan.*cute.printf"):
        _ = cute.compile(chatty, 1).plan


def test_a_saved_plan_needs_neither_the_compiler_nor_the_simulator(plan, tmp_path):
    (tmp_path / "plan").write_bytes(plan.to_bytes())
    program = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from runtime.fake_driver import FakeDriver, cuda
fake = FakeDriver()
vars(cuda).update({{name: getattr(fake, name) for name in dir(fake) if name.startswith("cu")}})
from warploom import runtime
plan = runtime.LaunchPlan.from_bytes(open({str(tmp_path / "plan")!r}, "rb").read())
runtime.load_plan(plan, 0).prepare([{ROWS}, {ROWS}, 1.0, 6, None, 0])((256, 512, 0))
print(len(fake.launches), *sorted({{x.split(".")[1] for x in sys.modules if "warploom." in x}}))
print([name for name in sys.modules if "nvrtc" in name or name == "torch"])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "1 environment errors hw ir lazy locations runtime\n[]\n"
