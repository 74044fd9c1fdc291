"""Exported functions carry their programs."""

import os
import pickle
import struct
import subprocess
import sys

import jax
import pytest
from jax_kernels import assert_same, axpy, whole_numbers

import warploom
import warploom.jax as wj
from warploom.jax import program
from warploom.jax.program import Buffer, Program, ProgramFormatError, Source

IN_A_NEW_PROCESS = """
import pickle, sys
import jax
import warploom.jax

exported, inputs, expected = pickle.loads(sys.stdin.buffer.read())
assert (jax.export.deserialize(exported).call(*inputs) == expected).all()
assert not {"warploom.frontend.jit", "warploom.operators"} & set(sys.modules)
"""


def export(function, *types, **options):
    checks = wj.get_export_disabled_safety_checks()
    return jax.export.export(jax.jit(function), disabled_checks=checks, **options)(*types)


def added(x, y, **options):
    return wj.cutlass_call(axpy, output_shape_dtype=x, **options)(x, y)


def test_a_new_process_runs_it_and_traces_nothing(place):
    pytest.importorskip("flatbuffers")
    inputs = whole_numbers((8, 8), (8, 8))
    platform = "cpu" if place.platform == "cpu" else "cuda"
    exported = export(lambda x, y: added(wj.matmul(x, y), y), *inputs, platforms=[platform])
    x, y = jax.device_get(inputs)
    subprocess.run(
        [sys.executable, "-c", IN_A_NEW_PROCESS],
        input=pickle.dumps((exported.serialize(), (x, y), 2 * x @ y + y)),
        env={**os.environ, "JAX_PLATFORMS": platform, "PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )


def test_symbolic_shapes(place):
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, n"), "float32")
    platforms = ["cpu" if place.platform == "cpu" else "cuda"]
    spec = wj.TensorSpec(divisibility=2)
    exported = export(lambda x: added(x, x, input_spec=spec), symbolic, platforms=platforms)
    *fitting, odd = whole_numbers((3, 4), (2, 6), (2, 3))
    for x in fitting:
        assert_same(exported.call(x), 3 * x)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"`x.shape\[1\]` is 3, but"):
        exported.call(odd).block_until_ready()
    with pytest.raises(ValueError, match="is to be static, but its shape"):
        export(lambda x: added(x, x, use_static_tensors=True), symbolic)
    with pytest.raises(ValueError, match="can't be symbolic"):
        export(lambda x: wj.matmul(x, x.T), symbolic, platforms=platforms)


def test_a_gpus_program_is_a_plan_that_needs_no_gpu_to_make(cpu):
    (x,) = whole_numbers((3, 4))
    exported = export(added, x, x, platforms=["cpu", "cuda"])
    assert (
        "@warploom_launch" in exported.mlir_module() and "warploom plan" in exported.mlir_module()
    )
    assert_same(exported.call(x, x), 3 * x)
    apart = export(lambda x: added(x, x, allow_cuda_graph=False), x, platforms=["cuda"])
    assert "@warploom_launch" not in apart.mlir_module()


@pytest.mark.skipif(warploom.runtime.gpu_count() > 0, reason="there is a GPU")
def test_an_operator_is_not_chosen_for_an_unknown_gpu():
    (x,) = whole_numbers((8, 8))
    with pytest.raises(ValueError, match="JAX has none"):
        export(wj.matmul, x, x, platforms=["cuda"])


def test_a_program_that_cannot_be_read_is_refused_by_name():
    sources = Source(0, layout=((2, 3), (3, 1))), Source(number=-0.0), Source()
    saved = Program("f", "sm_90a", (Buffer(32, (1, 0), True),), sources, code=b"\0code")
    data = saved.to_bytes()
    assert Program.from_bytes(data) == saved
    later = data.replace(struct.pack("<H", program.VERSION), struct.pack("<H", 9), 1)
    for damaged, cause in [(data[:-1], "damaged"), (later, "version 9"), (b"", "does not hold")]:
        with pytest.raises(ProgramFormatError, match=cause):
            Program.from_bytes(damaged)
