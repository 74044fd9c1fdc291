"""`cutlass_call` under JAX's transformations."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_kernels import assert_same, axpy, axpy_kernel, whole_numbers

import warploom
from warploom import cute
from warploom.jax import TensorSpec, cutlass_call


def called(x, y, **options):
    return cutlass_call(axpy, output_shape_dtype=x, **options)(x, y)


def test_eagerly_and_between_other_operations(place):
    x, y = whole_numbers((3, 5), (3, 5))
    assert_same(called(x, y, alpha=3.0), 3 * x + y)
    with jax.disable_jit():
        assert_same(called(x, y, alpha=3.0), 3 * x + y)
    assert_same(jax.jit(lambda x, y: called(x + 1, y.T.T * 2) - 1)(x, y), 2 * x + 2 * y + 1)


def test_pytrees_and_a_launch_that_names_no_stream(place):
    def launch(stream, pair, nothing, outputs):
        assert nothing is None
        axpy(None, *pair, outputs["sum"], alpha=1.0)
        axpy(None, pair[0], outputs["sum"], outputs["more"])

    x, y = whole_numbers((3, 5), (3, 5))
    found = cutlass_call(launch, output_shape_dtype={"sum": x, "more": x})([x, y], None)
    assert_same(found["sum"], x + y)
    assert_same(found["more"], 3 * x + y)


@pytest.mark.parametrize("is_static", [False, True])
def test_layouts_and_modes(place, is_static):
    seen = []

    def launch(stream, x, y, out):
        seen.extend(str(tensor.layout) for tensor in (x, y, out))
        axpy(stream, x, y, out)

    x, y = whole_numbers((4, 6), (6, 4))
    specs = TensorSpec(layout=(0, 1), divisibility=2), TensorSpec(mode=(1, 0), divisibility=(3, 4))
    call = cutlass_call(
        launch,
        output_shape_dtype=x,
        input_spec=specs,
        output_spec=TensorSpec(layout=(0, 1), static=True),
        use_static_tensors=is_static,
    )
    assert_same(jax.jit(call)(x, y), 2 * x + y.T)
    if is_static:
        assert seen == ["(4,6):(1,4)"] * 3
    else:
        plain = [text.replace("i64 ", "") for text in seen]
        assert plain == ["(?{div=2},?):(1,?{div=2})", "(?{div=4},?{div=3}):(1,?{div=4})", seen[2]]


def test_a_layout_has_each_modes_place_among_the_strides(cpu):
    def launch(stream, x, out):
        assert x.stride == (4, 8, 1) and out.shape == (3, 4, 2)

    (x,) = whole_numbers((2, 3, 4))
    options = {"input_spec": TensorSpec(layout=(1, 2, 0)), "output_mode": (1, 2, 0)}
    call = cutlass_call(launch, output_shape_dtype=x, use_static_tensors=True, **options)
    assert "operand_layouts = [dense<[2, 0, 1]>" in jax.jit(call).lower(x).as_text()


def test_an_alias_updates_a_donated_array_and_spares_a_live_one(place):
    def launch(stream, x, y, out):
        axpy(stream, x, y, y)
        axpy(stream, x, y, out)

    x, y = whole_numbers((3, 5), (3, 5))
    call = cutlass_call(launch, output_shape_dtype=(y, y), input_output_aliases={1: 0})
    before = np.array(y)
    for found, expected in zip(call(x, y), (2 * x + before, 4 * x + before), strict=True):
        assert_same(found, expected)
    assert_same(y, before)
    y = y + 0
    address = y.unsafe_buffer_pointer()
    updated = jax.jit(lambda x, y: call(x, y)[0], donate_argnums=1)(x, y)
    assert updated.unsafe_buffer_pointer() == address
    assert_same(updated, 2 * x + before)


def test_an_input_that_is_written_keeps_its_values(place):
    def launch(stream, x, scratch, out):
        axpy(stream, x, scratch, scratch)
        axpy(stream, x, scratch, out)

    x, y = whole_numbers((3, 5), (3, 5))
    before = np.array(y)
    with pytest.warns(UserWarning, match="launch writes to `scratch`, which is an input"):
        assert_same(cutlass_call(launch, output_shape_dtype=x)(x, y), 4 * x + before)
    assert_same(y, before)


def test_vmap_and_scan(place):
    x, y = whole_numbers((3, 2, 5), (3, 5))
    assert_same(jax.vmap(called, (1, None), 1)(x, y), 2 * x + y[:, None])
    found = jax.lax.fori_loop(0, 3, lambda _, total: called(y, total), y)
    assert_same(found, 7 * y)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_shard_map_and_custom_partitioning(cpu, axis_type):
    shapes = []

    def launch(stream, x, y, out):
        shapes.append(x.shape)
        axpy(stream, x, y, out)

    def local(x, y):
        return cutlass_call(launch, output_shape_dtype=x, use_static_tensors=True)(x, y)

    mesh = jax.make_mesh((2,), ("rows",), (axis_type,), devices=jax.devices("cpu")[:2])
    rows = NamedSharding(mesh, P("rows"))
    x, y = whole_numbers((4, 5), (2, 5))
    mapped = jax.shard_map(local, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
    found = jax.jit(mapped)(jax.device_put(x, rows), y)
    assert_same(found, 2 * x + np.tile(y, (2, 1)))
    assert shapes == [(2, 5)]

    partitioned = custom_partitioning(local)
    partitioned.def_partition(
        lambda mesh, operands, _: (mesh, local, operands[0].sharding, (operands[0].sharding,) * 2),
        sharding_rule="i j, i j -> i j",
    )
    split = jax.device_put(x, rows)
    assert_same(jax.jit(partitioned)(split, split), 3 * x)
    assert_same(jax.jit(called)(split, split), 3 * x)  # XLA gathers what it can't partition.


def test_a_function_is_traced_again_only_if_what_it_read_has_changed(cpu, capsys):
    def launch(stream, x, y, out):
        print("traced")
        axpy(stream, x, y, out, alpha=settings["alpha"])

    def twice(x):
        for settings["alpha"] in (1.0, 1.0, 3.0):
            x = cutlass_call(launch, output_shape_dtype=x)(x, x)
        return x

    settings, (x,) = {}, whole_numbers((2, 3))
    assert_same(jax.jit(twice)(x), 16 * x)
    assert capsys.readouterr().out == "traced\n" * 2


def test_host_code_that_prints_runs_at_every_call(place, capfd):
    @cute.jit
    def launch(stream, x, y, out):
        cute.printf("rows: {}", x.shape[0])
        axpy(None, x, y, out)

    (x,) = whole_numbers((2, 3))
    call = jax.jit(cutlass_call(launch, output_shape_dtype=x))
    for _ in range(2):
        assert_same(call(x, x), 3 * x)
    assert capfd.readouterr().out == "rows: 2\n" * 2


def test_values_of_four_bits_are_packed(place):
    @cute.kernel
    def copy_bytes(x, out):
        at = cute.arch.thread_idx()[0]
        out[at] = cute.recast_tensor(x, warploom.Uint8)[at]

    def launch(stream, x, out):
        copy_bytes(x, out).launch(grid=1, block=2, stream=stream)

    bytes = jax.ShapeDtypeStruct((2,), jnp.uint8)
    call = cutlass_call(launch, output_shape_dtype=bytes, use_static_tensors=True)
    assert call(jnp.array([0.5, 1, 2, -6], jnp.float4_e2m1fn)).tolist() == [0x21, 0xF4]


def test_a_finding_reaches_the_caller_under_the_settings_in_force(cpu):
    @cute.kernel
    def racing(out):
        shared = warploom.utils.SmemAllocator().allocate_tensor(warploom.Float32, 64)
        at = cute.arch.thread_idx()[0]
        shared[at] = 1.0
        out[at] = shared[63 - at]

    def launch(stream, out):
        racing(out).launch(grid=1, block=64, stream=stream)

    call = jax.jit(cutlass_call(launch, output_shape_dtype=jax.ShapeDtypeStruct((64,), "float32")))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)Error: .*shared\[63 - at\]"):
        call().block_until_ready()
    with warploom.simulate(check=False):
        call().block_until_ready()


def test_the_simulator_knows_the_arrays_bounds_and_names(cpu):
    def launch(stream, small, y, out):
        axpy_kernel(small, y, out, 1.0).launch(grid=3, block=5, stream=stream)

    x, y = whole_numbers((2, 5), (3, 5))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)MemoryAccessError.*small"):
        cutlass_call(launch, output_shape_dtype=y)(x, y).block_until_ready()


def test_a_launch_that_is_refused_is_an_error_of_xlas(place):
    (x,) = whole_numbers((1, 2000))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"ValueError: .*2000"):
        called(x, x).block_until_ready()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"input_spec": [None]}, "has 2 input arrays, but 1 specs"),
        ({"input_spec": [(1, 0), None]}, "holds TensorSpecs and None, not 1"),
        ({"input_spec": TensorSpec(), "input_mode": (1, 0)}, "but not both"),
        ({"output_spec": TensorSpec(mode=(0,))}, "`out` has shape (3, 5), but its spec has `mode`"),
        ({"input_spec": TensorSpec(divisibility=2)}, "`x` has shape (3, 5), but its spec says"),
        ({"input_output_aliases": {2: 0}}, "has 2: 0, but the call has 2 input and 1 output"),
        ({"input_output_aliases": {0: 0, 1: 0}}, "two inputs for one output"),
        (
            {
                "input_output_aliases": {0: 0},
                "input_spec": TensorSpec(),
                "output_spec": TensorSpec((0, 1)),
            },
            "`x` is float32[3, 5] with layout (1, 0), so it can't be an output of",
        ),
        ({"compile_options": "--fast"}, "--fast"),
    ],
)
def test_bad_options(cpu, options, message):
    x = np.zeros((3, 5), np.float32)
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        called(x, x, **options)


def test_other_refusals(cpu):
    (x,) = whole_numbers((3, 5))
    with pytest.raises(NotImplementedError, match="cutlass_call of axpy has no derivative"):
        jax.jvp(partial(called, x), (x,), (x,))
    with pytest.raises(TypeError, match="takes no array of complex64"):
        called(x.astype("complex64"), x)
    with pytest.raises(TypeError, match="things with a shape and a dtype"):
        cutlass_call(axpy, output_shape_dtype=(3, 5))
    with pytest.raises(ValueError, match="permutation"):
        TensorSpec(layout=(1, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("is_allowed", [True, False])
def test_command_buffers_replay_on_other_arrays(is_allowed, monkeypatch):
    from warploom.jax.execution import Runner

    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    handled, on_gpu = [], Runner.on_gpu
    monkeypatch.setattr(Runner, "on_gpu", lambda *given: handled.append(on_gpu(*given)))

    def chain(x, y):
        for _ in range(8):
            y = called(x, y, allow_cuda_graph=is_allowed) + 1
        return y

    options = {
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
        "xla_gpu_graph_min_graph_size": 1,
    }
    step = jax.jit(chain, compiler_options=options)
    arrays = whole_numbers(*[(3, 5)] * 3)
    for x, y in [arrays[:2]] * 20 + [arrays[1:]]:
        assert_same(step(x, y), 16 * x + y + 8)
    assert (len(handled) < 21 * 8) == is_allowed


@pytest.mark.gpu
def test_a_gpus_arrays_are_simulated_on_request():
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    x, y, short = whole_numbers((3, 5), (3, 5), (2, 5))
    step = jax.jit(lambda x, y: called(x + 1, y))
    with warploom.simulate():
        assert_same(step(x, y), 2 * x + 2 + y)
        with pytest.raises(jax.errors.JaxRuntimeError, match="MemoryAccessError"):
            step(x, short).block_until_ready()
