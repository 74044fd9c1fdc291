import cutlass
import numpy as np
from cutlass import Int32, cute
from cutlass.base_dsl import BaseDSL
from cutlass.base_dsl.enums import Arch
from cutlass.cutlass_dsl import and_, dsl_user_op, not_, or_, select_

import warploom
from warploom import ir


def test_logic_on_run_time_values_means_what_python_does(device):
    @dsl_user_op
    def row(x):
        low, odd = x < 2, x % 2 == 1
        return select_(odd, x, -x), and_(low, odd), or_(low, odd), not_(low), or_(x, 7)

    @cute.kernel
    def kernel(out):
        x = cute.arch.thread_idx()[0]
        cute.experimental.iket.range_push("row", x)
        if cutlass.dynamic_expr(x < 4):
            for column, value in enumerate(row(x, loc=None, ip=None)):
                out[x, column] = Int32(value)
        cute.experimental.iket.range_pop()

    out = np.zeros((4, 5), np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(grid=1, block=32)), out)
    wanted = [[x if x % 2 else -x, x == 1, x != 2, x >= 2, x or 7] for x in range(4)]
    assert out.tolist() == wanted


def test_the_architecture_is_the_one_that_is_traced_for():
    seen = []
    function = cute.jit(lambda: seen.append(BaseDSL._get_dsl().get_arch_enum()))
    cute.compile(function, options="--gpu-arch sm_80")
    assert seen == [Arch.sm_80]
    assert Arch.sm_80 < Arch.sm_90a < Arch.sm_100


def test_every_target_is_an_arch():
    for target in map(ir.Target.best_for, ir.target._SHARED_KIB):
        with warploom.simulate(arch=str(target)):
            assert BaseDSL._get_dsl().get_arch_enum().name == str(target)
