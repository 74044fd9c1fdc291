"""An epilogue's operands: which are accepted, and what is compiled in of them."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import warploom
from warploom.cute.runtime import from_dlpack
from warploom.operators.fusion import EpilogueArguments, Load, Store, Transport
from warploom.operators.fusion.activation import cat, swiglu
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.traced import from_terms

MANUAL = Path(__file__).parents[3] / "docs" / "epilogues.md"


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def add(accum, C, alpha=2):
    D = alpha * accum + C
    return D


def bound(function, result, options=None, **operands):
    return EpilogueArguments(function, D=result, **operands).bind(result, **options or {})


def test_operands_lose_their_wrappers_and_gain_defaults():
    C, D = zeros(2, 4), zeros(2, 4)
    via = Transport.ASYNC_GMEM_LOAD
    epilogue = EpilogueArguments(epilogue_fn=add, D=Store(D), C=Load(C, via, num_bits_per_copy=64))
    assert epilogue.parameter_names == ["C", "alpha", "D"]
    assert epilogue.inputs["C"] is C and epilogue.outputs["D"] is epilogue.result is D
    assert epilogue.parameters[1] == 2.0
    assert epilogue.token == EpilogueArguments(add, C=C, D=D).token
    assert epilogue.token != EpilogueArguments(add, C=C, D=D, alpha=3).token


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: EpilogueArguments(add, C=x), ValueError, "lacks `D`"),
        (lambda x: EpilogueArguments(lambda accum: {"F": accum}, D=x), ValueError, "returns F"),
        (lambda x: EpilogueArguments(add, c=x, D=x), ValueError, "lacks `C` and .* no use for `c`"),
        (lambda x: EpilogueArguments(add, C="1", D=x), TypeError, "`C` must be a tensor or a num"),
        (lambda x: EpilogueArguments(add, C=x, D=1.0), TypeError, "`D` must be a tensor, since"),
        (lambda x: EpilogueArguments(add, C=Store(x), D=x), TypeError, "`C` is an input"),
        (lambda x: EpilogueArguments(add, C=x, D=Load(x)), TypeError, "`D` is an output"),
        (lambda x: EpilogueArguments.without_result(add, {"D": x}), TypeError, "as `out`"),
        (lambda x: Load(x, Transport.SYNC_GMEM_STORE), ValueError, "a Load goes via"),
        (lambda x: Store(x, Transport.ASYNC_GMEM_LOAD), ValueError, "a Store goes via"),
        (lambda x: Load(x, num_bits_per_copy=32), ValueError, "TMA takes no num_bits"),
        (lambda x: Load(x, Transport.SYNC_GMEM_LOAD, 24), ValueError, "a power of two"),
    ],
)
def test_bad_operands(make, error, message):
    with pytest.raises(error, match=message):
        make(zeros(2, 4))


@pytest.mark.parametrize(
    ("result", "options", "shape", "strides"),
    [
        ((2, 3, 4), {}, (4,), (0, 1, 0)),
        ((2, 3, 4), {}, (3,), (1, 0, 0)),
        ((4, 4), {}, (4,), (0, 1, 0)),
        ((3, 4), {}, (1, 1, 3, 4), (4, 1, 0)),
        ((2, 3, 4), {}, (2, 1, 1), (0, 0, 1)),
        ((5, 2, 3, 4), {}, (5, 2, 3, 1), (1, 0, 3)),
        ((3, 4), {"groups": 5}, (5, 1, 4), (0, 1, 4)),
        ((2, 3, 5, 4), {"row_modes": 3}, (2, 3, 5, 4), (4, 1, 0)),
    ],
)
def test_how_an_input_is_broadcast(result, options, shape, strides):
    assert bound(add, zeros(*result), options, C=zeros(*shape)).arguments[0].stride == strides


def test_one_plan_serves_all_sizes_and_numbers_but_not_all_types_or_alignments():
    def plan(m, C, alpha=1):
        return bound(add, zeros(m, C.shape[-1]), C=C, alpha=alpha).plan

    first = plan(3, zeros(8))
    with FakeTensorMode():
        fake = torch.empty(6, dtype=torch.float16)
    assert {first} == {plan(70, zeros(30), alpha=0.5), plan(3, fake)}
    others = zeros(8, dtype=np.float32), zeros(9)[1:], zeros(7), zeros(3, 8), zeros(16)[::2]
    assert len({first, *[plan(3, C) for C in others]}) == 6


def test_a_tensor_keeps_the_type_that_it_is_read_as():
    C = from_dlpack(zeros(4, dtype=np.int8))
    C.element_type = warploom.Float8E5M2
    assert bound(add, zeros(3, 4), C=C).arguments[0].element_type is warploom.Float8E5M2


def test_an_epilogue_without_a_result_or_a_product_is_bound_to_a_shape():
    traced = from_terms(("x",), {"F": term_of(cat([parameter("x"), 0], -1))})
    found = EpilogueArguments.without_result(traced, {"x": zeros(4), "F": zeros(3, 8)}).bind((3, 4))
    assert not (found.plan.program.has_result or found.plan.program.reads_accumulator)
    assert [x.shape for x in found.arguments] == [(1, 4, 1), (3, 8, 1)]


def reduced(dim):
    return lambda accum: {"D": accum, "F": sum(accum, dim)}


@pytest.mark.parametrize(
    ("function", "options", "operands", "message"),
    [
        (add, {}, {"C": zeros(5)}, r"`C` has shape \(5,\), which does not broadcast to"),
        (add, {}, {"C": zeros(7, 2, 3, 4)}, "does not broadcast"),
        (add, {"groups": 5}, {"C": zeros(5, 4)}, r"each group has shape \(5, 1, 4\)"),
        (add, {"row_modes": 2}, {"C": zeros(2, 1, 4)}, "one stride over the rows"),
        (lambda accum: {"D": accum, "F": accum}, {}, {"F": zeros(4)}, "`F` must have shape"),
        (reduced(-1), {}, {"F": zeros(3)}, r"`F` must have shape \(2, 3, 1\)"),
        (reduced(0), {}, {"F": zeros(3, 4)}, "name its rows, its columns or both"),
        (reduced(4), {}, {"F": zeros(2, 4)}, "can't be reduced over"),
        (reduced(1), {"row_modes": 2}, {"F": zeros(2, 4)}, "can't be reduced over"),
        (lambda accum, C: swiglu(accum + C), {}, {"C": zeros(4)}, r"broadcast to \(2, 3, 8\)"),
        (lambda accum, C: swiglu(accum + C) * C, {}, {"C": zeros(8)}, "both whole and in halves"),
        (
            lambda accum, C: {"D": accum, "F": sum(accum) * C},
            {},
            {"C": zeros(1), "F": zeros(1)},
            "combines a reduction with the tensor `C`",
        ),
    ],
)
def test_bad_shapes(function, options, operands, message):
    with pytest.raises(ValueError, match=message):
        bound(function, zeros(2, 3, 4), options, **operands)


def test_the_samples_in_the_manual_print_what_it_shows(simulator):
    samples = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(samples, {}, MANUAL.name, str(MANUAL), 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert results.attempted > 0
    assert results.failed == 0
