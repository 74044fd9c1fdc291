import numpy as np
import pytest

import warploom as wl
from warploom import cute
from warploom.compat.dsl import dsl_user_op


@dsl_user_op
def assign(tensor, index, value, *, loc=None, ip=None):
    (lambda: tensor.__setitem__(index, value))()


@cute.jit
def helper(out):
    assign(out, 0, cute.arch.thread_idx()[0])


@cute.kernel
def racing(out):
    helper(out)


@dsl_user_op
def refused(tensor):
    return [1, 2][tensor[0]]


def test_a_finding_names_the_line_that_calls_a_wrapper_and_then_its_callers(simulator):
    with pytest.raises(wl.RaceError) as caught:
        cute.jit(lambda out: racing(out).launch(block=64))(np.zeros(1, np.int32))
    report, line = str(caught.value), racing.__wrapped__.__code__.co_firstlineno + 2
    assert "in helper" in report
    assert f"called from {__file__}:{line}, in racing" in report
    assert "__setitem__" not in report
    assert "<lambda>" not in report


def test_an_error_names_the_line_that_calls_a_wrapper(simulator):
    @cute.kernel
    def kernel(out):
        refused(out)

    with pytest.raises(wl.CompileError) as caught:
        cute.jit(lambda out: kernel(out).launch())(np.zeros(1, np.int32))
    assert caught.value.location.text == "refused(out)"


def test_a_long_chain_of_calls_keeps_its_ends(simulator):
    def descend(out, depth):
        return descend(out, depth - 1) if depth else helper(out)

    @cute.kernel
    def deep(out):
        descend(out, 5)

    with pytest.raises(wl.RaceError, match="in deep, through 4 more") as caught:
        cute.jit(lambda out: deep(out).launch(block=64))(np.zeros(1, np.int32))
    assert str(caught.value).count("called from") <= 2 * 3
