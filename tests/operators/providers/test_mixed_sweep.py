"""Mixed inputs in every format, layout, group form and epilogue, on any operator that takes them.

Small integers give exact results. Other values match float64 on the dequantised weights.
"""

import random

import numpy as np
import pytest
from devices import Gpu
from narrow_inputs import E8M0, NARROW, narrow_input
from products import (
    BF16,
    Framed,
    grouped_product,
    in_use,
    integers,
    k_grouped_product,
    poisoned,
    wide,
)

from warploom import operators as ops

ANY = ["rows", "rows", "columns", "odd", "strided"]
FORMS = ["dense", "batched", "grouped", "gathered", "masked", "k_grouped"]
EPILOGUES = {
    "plain": None,
    "bias": lambda accum, bias: accum + bias,
    "halves": lambda accum: accum.chunk(2, -1)[0] - 2 * accum.chunk(2, -1)[1],
    "alternate": lambda accum: accum[..., ::2] - 2 * accum[..., 1::2],
}


class Case:
    """One seeded product. For sm_90 its operands are laid out as TMA needs."""

    def __init__(self, device, kernel, dtype, form, seed):
        self.rng = rng = random.Random(f"{kernel} {dtype} {form} {seed}")
        self.device, self.kernel, self.dtype, self.form = device, kernel, dtype, form
        self.is_small, self.wide_type = seed % 2 == 0, rng.choice([BF16, np.float16])
        is_dense = form in ("dense", "batched")
        self.is_b = rng.random() < 0.7 or (kernel == 90 and not is_dense)
        self.epilogue = "plain" if form == "k_grouped" else rng.choice([*EPILOGUES])
        self.m, self.n = rng.choice([2, 6, 34, 64]), rng.choice([6, 32, 74, 160])
        self.k = rng.choice([2, 64, 98, 288] + [1056] * device.is_gpu)
        self.group = rng.choice([None, "tensor", "row", *[32, 64, 128] * 2 * (form != "k_grouped")])
        if kernel == 90:
            self.epilogue = self.epilogue if self.is_b else "bias"
            self.n += -self.n % (32 if self.epilogue == "halves" else 1)
            self.k += -self.k % (8 if form == "gathered" else 1)

    def layout(self, for_tma="rows"):
        return self.rng.choice(ANY) if self.kernel == 80 else for_tma

    def input(self, shape, is_b):
        """Return an input of (..., rows, K) as the operators take it, and its values."""
        rng, dtype = self.rng, self.dtype
        if is_b != self.is_b:
            values = integers(shape, self.wide_type)
            if not self.is_small:
                values = np.random.default_rng(1).normal(size=shape).astype(self.wide_type)
            view = Framed(self.device, values, self.layout()).view
            return view.swapaxes(-1, -2) if is_b else view, wide(values)
        zero_types = [None, np.int8 if dtype.signed else np.uint8, self.wide_type]
        options = {
            "scale_type": rng.choice([self.wide_type, BF16, np.float16, np.float32, E8M0]),
            "zero_type": rng.choice(zero_types) if dtype.is_integer else None,
            "layout": self.layout(),
            "scale_layout": self.layout("columns"),
            "wide_type": self.wide_type,
            "is_small": self.is_small,
        }
        print(options)
        return narrow_input(self.device, shape, dtype, self.group, is_b=is_b, **options)

    def operands(self):
        """Return the arguments' class, its inputs, the values of A and B, and what multiplies."""
        m, n, k, form, put = self.m, self.n, self.k, self.form, self.device.put
        left, a = self.input((3, m, k) if form in ("batched", "masked") else (m, k), False)
        right, b = self.input((n, k) if form in ("dense", "k_grouped") else (3, n, k), True)
        inputs, b = {"A": left, "B": right}, b.swapaxes(-1, -2)
        if form in ("dense", "batched"):
            return ops.GemmArguments, inputs, a, b, np.matmul
        if form == "masked":
            counts = np.int32([m, 0, m // 2])
            inputs["counts"], used = put(counts), in_use(counts, m)
            return ops.MaskedGemmArguments, inputs, a, b, lambda a, b: (a @ b) * used
        extent = k if form == "k_grouped" else m
        ends = np.int32([extent // 3, extent // 3, extent])
        inputs["offsets"] = put(ends)
        if form == "k_grouped":
            return ops.KGroupedGemmArguments, inputs, a, b, lambda *x: k_grouped_product(*x, ends)
        if form == "gathered":
            indices = np.int32([self.rng.randrange(m) for _ in range(m)])
            inputs["A"], a = ops.GatheredOperand(left, put(indices)), a[indices]
        return ops.GroupedGemmArguments, inputs, a, b, lambda *x: grouped_product(*x, ends)

    def check(self):
        print({name: x for name, x in vars(self).items() if name not in ("rng", "device")})
        arguments, inputs, a, b, multiply = self.operands()
        expected, fused = multiply(a, b), {}
        # A weight may be rounded once, to the wide type.
        error = multiply(np.abs(a), np.abs(b)) * 2.0 ** (-8 if self.wide_type is BF16 else -10)
        if self.epilogue == "bias":
            bias = integers((self.n,), np.float32, seed=2)
            fused["bias"], expected, error = self.device.put(bias), expected + bias, error + 1e-6
            if self.form == "masked":
                expected *= in_use(self.device.get(inputs["counts"]), self.m)
        elif self.epilogue != "plain":
            (x, y), (dx, dy) = (
                np.split(z, 2, -1) if self.epilogue == "halves" else (z[..., ::2], z[..., 1::2])
                for z in (expected, error)
            )
            expected, error = x - 2 * y, dx + 2 * dy
        out = poisoned(self.device, expected.shape, np.float32, self.rng.choice(ANY))
        if function := EPILOGUES[self.epilogue]:
            inputs["epilogue"] = ops.EpilogueArguments(function, D=out.view, **fused)
        args = arguments(out=out.view, accumulator_type=np.float32, **inputs)
        found = ops.get_operators(
            args, lambda x: x.operator_class.designed_for_min_cc == self.kernel
        )
        operator = self.rng.choice(found)
        print(operator)
        operator.run(args)
        np.testing.assert_array_less(
            np.abs(out.read() - expected), 1e-30 + error * (not self.is_small)
        )


def check(device, kernel, dtype, seed):
    """Even seeds have small integers. Only sm_80 has groups along K."""
    forms = FORMS if kernel == 80 else FORMS[:-1]
    Case(device, kernel, dtype, forms[seed % len(forms)], seed).check()


@pytest.mark.parametrize(
    ("kernel", "seed"), [*[(80, seed) for seed in range(len(NARROW))], (90, 2)]
)
def test_each_format_in_one_form(device, kernel, seed):
    check(device, kernel, NARROW[seed], seed)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [80, 90])
@pytest.mark.parametrize("seed", range(2 * len(NARROW)))
def test_each_format_exactly_and_to_rounding(kernel, seed):
    check(Gpu(), kernel, NARROW[seed // 2], 10 + seed)
