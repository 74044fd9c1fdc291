import pytest

from warploom import CompileError, ir
from warploom.ir.verifier import InvalidFunction
from warploom.isa.arithmetic import Add, Mul
from warploom.isa.debug import Print
from warploom.isa.registers import declare_array, load_register, store_register

SHOW = Print("%d", (ir.S32,))


def kinds(function):
    return [type(op.operation).__name__ for op in function.body.walk()]


def branch(condition):
    builder = ir.current()
    op = builder.emit(ir.If(), (condition,))
    then = builder.add_block(op)
    builder.add_block(op)
    return builder.inside(then)


@pytest.fixture
def host():
    function = ir.Function("f", ir.SM_90A)
    function.add_parameter(ir.S32, "x")
    function.add_parameter(ir.PRED, "p")
    with ir.building(function):
        yield function


def test_pruning_keeps_only_what_effects_need(host):
    x, p = host.parameters
    used, unused, array = ir.Variable(ir.S32), ir.Variable(ir.S32), declare_array(ir.S32, 2)
    ir.Assign(used)(x)
    with branch(p):
        ir.Assign(unused)(Mul(ir.S32)(ir.Read(unused)(), x))
    store_register(array, 4, ir.Read(used)())
    SHOW(load_register(array, 4, ir.S32))
    ir.prune(host)
    assert kinds(host) == ["Assign", "Read", "Print"]


def test_a_value_is_shared_only_where_it_can_be_seen(host):
    x, p = host.parameters
    outer = Add(ir.S32)(x, 1)
    with branch(p):
        assert Add(ir.S32)(x, 1) is outer
        inner = Mul(ir.S32)(x, x)
    assert Mul(ir.S32)(x, x) is not inner
    with pytest.raises(CompileError, match="used outside"):
        SHOW(inner)


def test_a_store_in_a_branch_hides_what_was_stored_before(host):
    x, p = host.parameters
    array = declare_array(ir.S32, 1)
    store_register(array, 0, x)
    with branch(p):
        store_register(array, 0, ir.Constant(ir.S32, 1))
    assert isinstance(load_register(array, 0, ir.S32).op.operation, ir.LoadRegister)


def test_a_kernel_captures_the_host_values_that_it_needs(host):
    x, _ = host.parameters
    doubled, kernel = Mul(ir.S32)(x, 2), ir.Kernel("k", ir.SM_90A)
    with ir.building(kernel):
        Mul(ir.S32)(x, x)
        SHOW(doubled)
    ir.prune(kernel)
    assert kernel.arguments == [doubled]
    assert kernel.parameters[0].divisibility == 2


def test_the_verifier_finds_a_use_before_its_definition(host):
    SHOW(Add(ir.S32)(host.parameters[0], 1))
    ir.verify(host)
    host.body.ops.reverse()
    with pytest.raises(InvalidFunction, match="not defined before it"):
        ir.verify(host)


def test_operands_must_have_their_types(host):
    with pytest.raises(TypeError, match="takes"):
        Add(ir.U32)(host.parameters[0], 1)


def test_the_listing(host):
    x, p = host.parameters
    with branch(p):
        SHOW(Add(ir.S32)(x, 1))
    lines = [line.partition("  #")[0] for line in ir.to_text(host).splitlines()]
    assert lines == [
        "host f(%x0: s32, %p1: pred) for sm_90a",
        "  If %p1",
        "    %2 = Add[s32] %x0, 1",
        "    Print['%d', (s32,)] %2",
    ]


@pytest.mark.parametrize(
    ("target", "needed", "included"),
    [("sm_90a", "sm_90", True), ("sm_90", "sm_90a", False), ("sm_100a", "sm_90a", False),
     ("sm_103a", "sm_100f", True), ("sm_120a", "sm_100f", False), ("sm_80", "sm_89", False)],
)  # fmt: skip
def test_which_targets_have_an_instruction(target, needed, included):
    assert ir.Target.parse(target).includes(ir.Target.parse(needed)) is included


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match=r"unknown architecture 'sm_75'.*sm_90a"):
        ir.Target.parse("sm_75")
