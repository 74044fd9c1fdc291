"""A handler catches the program's own static exceptions, and never one of warploom's refusals."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from threads import agrees_with_python

import warploom
from warploom import CompileError, Float32, cute


def by_except(x):
    try:
        return (10, 20, 30)[x]
    except Exception:
        return -1


def in_a_plain_helper(x):
    return by_except(x)


def by_suppress(x):
    with contextlib.suppress(Exception):
        return {1: 2}[x]
    return 0


def plain_finally(x):
    try:
        return [1, 2][x]
    finally:
        return 0  # noqa: B012, SIM107


def by_finally(x):
    return plain_finally(x)


@contextlib.contextmanager
def quietly():
    try:
        yield
    except Exception:
        return


def by_a_manager(x):
    with quietly():
        (1, 2)[x]


def inside_numpy(x):
    try:
        return int(np.arange(4)[x])
    except IndexError:
        return 0


def by_a_ufunc(x):
    try:
        return np.sqrt(x)
    except TypeError:
        return 0


def by_a_method_of_int(x):
    try:
        return x.bit_length()
    except AttributeError:
        return 0


def by_rounding_to_digits(x):
    try:
        return round(x / 3, 2)
    except TypeError:
        return 0


def of_a_partial_variable(x):
    if x > 0:
        y = 1
    try:
        return y
    except NameError:
        return 0


def of_a_partial_attribute(x):
    thing = SimpleNamespace()
    if x > 0:
        thing.field = 1
    try:
        thing.field  # noqa: B018
    except AttributeError:
        return 0
    return 1


def of_a_division(x):
    try:
        return 1.0 / x
    except ZeroDivisionError:
        return 0.0


def of_a_division_in_a_plain_helper(x):
    return of_a_division(x)


def of_a_suppressed_division(x):
    with contextlib.suppress(ArithmeticError):
        x = 10 // x
    return x


def of_an_assertion(x):
    try:
        assert x > 0
    except AssertionError:
        return 0
    return 1


def around_a_launch(x):
    try:
        cute.kernel(lambda x: (1, 2)[x])(x).launch()
    except Exception:
        return 0


SWALLOWING = [
    by_except, in_a_plain_helper, by_suppress, by_finally, by_a_manager, inside_numpy, by_a_ufunc,
    by_a_method_of_int, of_a_partial_variable, of_a_partial_attribute, of_a_division,
    of_a_suppressed_division, of_an_assertion, around_a_launch, by_rounding_to_digits,
    of_a_division_in_a_plain_helper,
]  # fmt: skip


@pytest.mark.parametrize("function", SWALLOWING)
def test_a_handler_that_would_change_the_meaning_is_refused(function):
    with pytest.raises(CompileError) as caught:
        cute.compile(function, 1)
    assert caught.value.location.filename == __file__


def test_static_exceptions_are_caught_as_in_python():
    def function(x):
        total = 0
        for key in ("a", "b"):
            if x > 0:
                try:
                    total += {"a": x // 2}[key]
                    raise ValueError
                except KeyError:
                    total += 10
                except ValueError:
                    total += 100
                finally:
                    total += 1
        with contextlib.suppress(AttributeError):
            total += x.no_such_thing
        return total

    agrees_with_python(function)


def test_host_code_may_try_another_kernel_if_one_is_refused():
    @cute.kernel
    def kernel(out, count: warploom.Constexpr):
        cute.arch.alloc_smem(Float32, count)
        out[0] = count

    @cute.jit
    def launch(out):
        try:
            kernel(out, 1 << 20).launch()
        except CompileError:
            kernel(out, 16).launch()

    out = np.zeros(1, np.int32)
    launch(out)
    assert out[0] == 16
