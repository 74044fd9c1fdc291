"""What a program does on GPUs, as a fake driver sees it; and how a finding ends `warploom run`."""

import importlib

import jax
import pytest
import typer
from jax_kernels import axpy, whole_numbers
from runtime.conftest import fresh_driver, gpu  # noqa: F401

from warploom import cute
from warploom.jax import cutlass_call, execution, get_export_disabled_safety_checks
from warploom.jax.program import Program, Resident

run = importlib.import_module("warploom.cli.run")
ADDRESSES = [0x1000, 0x2000, 0x3000]


@pytest.fixture
def program_of(monkeypatch):
    """Returns the program that a function of three matrices is exported with."""

    def exported(function):
        made, to_bytes = [], Program.to_bytes
        monkeypatch.setattr(Program, "to_bytes", lambda self: made.append(self) or to_bytes(self))
        x = jax.ShapeDtypeStruct((3, 5), "float32")
        checks = get_export_disabled_safety_checks()
        call = jax.jit(cutlass_call(function, output_shape_dtype=x))
        jax.export.export(call, platforms=["cuda"], disabled_checks=checks)(x, x)
        return Program.from_bytes(to_bytes(made[0]))

    return exported


@cute.jit
def printing(stream, x, y, out):
    cute.printf("launching")
    axpy(None, x, y, out)


@pytest.mark.parametrize("function", [axpy, printing])
def test_it_launches_on_xlas_device_and_stream_for_any_shapes(gpu, program_of, function):  # noqa: F811
    runner = execution.Runner(program_of(function))
    for device, stream, shape in [(1, 0x70, (3, 5)), (0, 0x80, (3, 5)), (1, 0x90, (7, 2))]:
        runner.on_gpu(device, stream, [*ADDRESSES], (shape,) * 3)
        launch = gpu.launches[-1]
        assert (launch.stream, launch.grid[0], launch.block[0]) == (stream, *shape)
    assert [function.context & 1 for function in gpu.functions] == [1, 0]
    with pytest.raises(ValueError, match="`y` must be aligned to 256 bytes"):
        runner.on_gpu(0, 0x80, [0x1000, 0x2010, 0x3000], ((3, 5),) * 3)
    assert len(gpu.launches) == 3


def test_a_gpu_too_small_for_ctas_that_wait_for_each_other_is_refused(gpu, program_of):  # noqa: F811
    program = program_of(axpy)
    execution.Runner(program._replace(resident=Resident(1, 132))).load(0)
    with pytest.raises(ValueError, match="needs 133 clusters of 1 to run at once"):
        execution.Runner(program._replace(resident=Resident(1, 133))).load(0)


def test_a_finding_is_reported_as_one(cpu, monkeypatch, capsys):
    x, y = whole_numbers((2, 5), (3, 5))
    call = cutlass_call(axpy, output_shape_dtype=y)
    monkeypatch.setattr(run.runpy, "run_path", lambda *_, **__: call(x, y).block_until_ready())
    for name in ("argv", "path"):
        monkeypatch.setattr(run.sys, name, [*getattr(run.sys, name)])
    with pytest.raises(typer.Exit) as exit:
        run._execute(["program.py"], is_module=False)
    assert exit.value.exit_code == run.FINDING_STATUS
    assert capsys.readouterr().err.startswith("MemoryAccessError: ")


def test_python_waits_for_the_simulator_before_it_exits(cpu):
    (x,) = whole_numbers((40, 32))
    step = jax.jit(lambda x: cutlass_call(axpy, output_shape_dtype=x)(x, x @ x.T @ x))
    results = [step(x) for _ in range(2)]
    execution._finish()
    assert all(result.is_ready() for result in results)
