"""What the arguments of dense and grouped GEMMs and of convolutions share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ...frontend.numeric import BFloat16, Float4E2M1FN, Float16, Float32, Int32, Numeric, TFloat32
from ...kernels.gemm.dtypes import MIXED_DTYPES, mma_dtype
from ...kernels.gemm.problem import GemmKind, GemmProblem
from ..fusion import BoundEpilogue
from ..fusion.binding import is_number
from ..typing import NumericLike
from ..utils.dtype import to_cutlass_type
from ..utils.tensor import TensorWrapper, fake_tensor
from .base import MisfitError, Operand, PerformanceControls, RuntimeArguments
from .epilogue import EpilogueArguments
from .gathered import GatheredOperand, source_of
from .kinds import dense_values, epilogue_kind, matrix_kind, scale_kind, strided_kind, values_of
from .memory import check_memory
from .operand import DenseTensor, ScaledOperand, scaling_of

_NO_CONTROLS = PerformanceControls()
_MAX_EXTENT = 2**31 - 1024  # Coordinates have 32 bits, and a tile may reach past the edge.


class Sizes(NamedTuple):
    """The sizes of a GEMM. `n` counts the columns of B, and `m` the rows of all groups."""

    m: int
    n: int
    k: int
    batch: int = 1
    groups: int | None = None

    def __str__(self) -> str:
        sizes = f"{self.m}x{self.n}x{self.k}"
        if self.groups:
            return f"{self.groups} groups in {sizes}"
        return f"{self.batch} of {sizes}" if self.batch > 1 else sizes


def as_operand(value: Any, name: str = "value") -> Any:
    """Return an operand, given one or a tensor."""
    try:
        if isinstance(value, GatheredOperand):
            value.tensors(name)  # This examines its arrays.
        return value if isinstance(value, Operand) else DenseTensor(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"`{name}` can't be an operand: {error}") from None


@dataclass
class ProductArguments(RuntimeArguments):
    """`out` is a product of `A` and `B`, summed in `accumulator_type`.

    Shapes, devices and overlaps are checked when it is made. Types, strides and the numbers of
    scales and offsets are for each operator to support or not. With an epilogue, the result goes to
    its `D`, and `out` is not written unless it is that. If the epilogue has no `D`, `out` may be
    None.
    """

    A: Any
    B: Any
    out: Any
    accumulator_type: NumericLike

    # The field that describes any groups, and what the kernels' `Groups` calls it.
    _vector: ClassVar[tuple[str, str] | None] = None
    # Whether the "rows" or the "columns" of A, and of B, may be gathered.
    _gathered_modes: ClassVar[tuple[str | None, str | None]] = None, None

    if TYPE_CHECKING:  # Each subclass has this as its last field.

        @property
        def epilogue(self) -> EpilogueArguments | None: ...

    def __post_init__(self) -> None:
        if not isinstance(self.performance, PerformanceControls | None):
            raise TypeError(f"`performance` must be PerformanceControls, not {self.performance!r}")
        if not isinstance(self.epilogue, EpilogueArguments | None):
            raise TypeError(f"`epilogue` must be EpilogueArguments, not {self.epilogue!r}")
        self.A, self.B = self._input(self.A, "A"), self._input(self.B, "B")
        if self.has_result or self.out is not None:
            self.out = as_operand(self.out, "out")
        if self._vector is not None:
            field = self._vector[0]
            setattr(self, field, as_operand(getattr(self, field), field))
        self._check_gathers(self.A, self.B)
        self.accumulator_type = to_cutlass_type(self.accumulator_type)
        try:
            self._check()
        except MisfitError as misfit:
            self._misfit = misfit.with_traceback(None)

    def _check(self) -> None:
        try:
            sizes = self.sizes
        except ValueError:
            self._check_packing()
            raise
        if max(sizes[:4]) > _MAX_EXTENT:
            raise ValueError(f"no size may be over {_MAX_EXTENT}, but the GEMM is {sizes}")
        for name, k_first in (("A", False), ("B", True)):
            if isinstance(operand := source_of(getattr(self, name)), ScaledOperand):
                operand.factors(name, k_first)
                operand.zero_points(name, k_first)
        expected = self._result_shape
        matrices = _without_unit_batch(expected)
        for name, given in {"out": self.out, self.result_name: self.result}.items():
            if given is not None and _without_unit_batch(given.shape) != matrices:
                raise ValueError(f"`{name}` must have shape {expected}, not {given.shape}")
        tensors, outputs = self.tensors(), self.outputs()
        moved = self.epilogue.traced.program.unreplaceable_inputs if self.epilogue else ()
        apart = {*self.inputs(), *[f"epilogue.{name}" for name in moved]}
        check_memory(tensors, outputs, tensors.keys() - outputs.keys() - apart)
        self.bound_epilogue()

    def _check_packing(self) -> None:
        """FP4 that is packed along M or N is twice as long there, which makes the shapes differ."""
        for name, operand, k_mode in ("A", self.A, -1), ("B", self.B, -2):
            is_fp4 = isinstance(operand, ScaledOperand) and operand.dtype is Float4E2M1FN
            if is_fp4 and len(operand.shape) > 1 and operand.stride[k_mode] != 1:
                raise MisfitError(
                    f"`{name}` of {operand.dtype} must be K-major, but has strides {operand.stride}"
                ) from None

    def _input(self, value: Any, name: str) -> Any:
        operand = as_operand(value, name)
        if isinstance(operand, GatheredOperand):
            x, indices = operand._given
            return GatheredOperand(self._input(x, name), indices, operand.is_transposed)
        allows_tf32 = self.performance is not None and self.performance.allow_tf32
        if allows_tf32 and isinstance(operand, DenseTensor) and operand.dtype is Float32:
            return DenseTensor(operand.tensor.read_as(TFloat32))
        return operand

    @classmethod
    def _check_gathers(cls, a: Any, b: Any) -> None:
        for name, operand, allowed in zip("AB", (a, b), cls._gathered_modes):
            if not isinstance(operand, GatheredOperand):
                continue
            if allowed is None:
                raise TypeError(
                    f"`{name}` of {cls.__name__} can't be gathered; only `A` of a grouped GEMM "
                    "can, and either operand of a K-grouped one"
                )
            if operand.is_transposed != (allowed == "columns"):
                example = "GatheredOperand(x, indices)" + (".T" if allowed == "columns" else "")
                raise ValueError(
                    f"the groups divide the {allowed} of `{name}`, so only those can be gathered, "
                    f"as by {example}"
                )

    def _vectors(self) -> dict[str, tuple[str, TensorWrapper]]:
        """Return the name and the tensor of each vector, by what the kernels' `Groups` calls it."""
        found = {}
        if self._vector is not None:
            name, field = self._vector
            found[field] = name, dense_values(getattr(self, name), name)
        for name, operand in ("A", self.A), ("B", self.B):
            if isinstance(operand, GatheredOperand):
                found[f"{name.lower()}_indices"] = f"{name}.indices", operand.indices.tensor
        return found

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        """Check the inputs' shapes, and return the sizes and the accumulator's shape."""
        raise NotImplementedError("ProductArguments is abstract")

    @property
    def sizes(self) -> Sizes:
        """M, N and K, and the number of batches or groups."""
        return self._measure()[0]

    @property
    def is_gated(self) -> bool:
        """Whether the epilogue makes one column of the result from two of the accumulator."""
        return self.epilogue is not None and self.epilogue.is_gated

    @property
    def has_result(self) -> bool:
        """False if the epilogue has no `D`, and so stores only its other outputs."""
        return self.epilogue is None or self.epilogue.traced.has_result

    @property
    def _result_shape(self) -> tuple[int, ...]:
        _, shape = self._measure()
        return gated_shape(shape) if self.is_gated else shape

    @property
    def result_name(self) -> str:
        return "out" if self.epilogue is None else "D"

    @property
    def result(self) -> Any:
        """The operand that receives the result. With no `D`, it is a fake one of that shape."""
        if not self.has_result:
            return DenseTensor(fake_tensor(self._result_shape, BFloat16))
        return self.out if self.epilogue is None else DenseTensor(self.epilogue.result)

    def inputs(self) -> dict[str, TensorWrapper]:
        """Return the tensors that are multiplied, their scales and any vectors, by name."""
        return {name: x for name, x in super().tensors().items() if name.partition(".")[0] != "out"}

    def outputs(self) -> dict[str, TensorWrapper]:
        """Return the tensors that are written, by name."""
        if self.epilogue is None:
            return dict(self.out.tensors("out"))
        operands = self.epilogue.operands
        return {f"epilogue.{x}": TensorWrapper(operands[x]) for x in self.epilogue.traced.outputs}

    def tensors(self) -> dict[str, TensorWrapper]:
        if self.epilogue is None:
            return super().tensors()
        fused = [(name, x) for name, x in self.epilogue.operands.items() if not is_number(x)]
        return self.inputs() | {f"epilogue.{name}": TensorWrapper(x) for name, x in fused}

    def bound_epilogue(self) -> BoundEpilogue | None:
        """Check the epilogue's operands against the result, and return what a launch needs."""
        if self.epilogue is None:
            return None
        result = self.result.tensor.view
        accum = accum_type(self.A, self.B)
        return self.epilogue._bind(result, self._row_modes, self._row_groups, accum)

    @property
    def _row_groups(self) -> int | None:
        """The number of groups into which the result's rows are divided, if they are."""
        return None

    @property
    def _row_modes(self) -> int:
        """How many modes of the result make M."""
        return 1

    def problem(self) -> GemmProblem:
        """Return all that the choice and the compilation of a kernel depend on.

        Raise a TypeError if an operand is of a class that no kernel here knows.
        """
        if self._misfit is not None:
            raise MisfitError(*self._misfit.args)
        a, b = values_of(self.A, "A"), values_of(self.B, "B")
        bound, controls = self.bound_epilogue(), self.performance or _NO_CONTROLS
        vectors: dict[str, Any] = {
            name: strided_kind(x) for name, (_, x) in self._vectors().items()
        }
        kind = self._kind(a, b, dense_values(self.result, self.result_name))._replace(
            acc_dtype=self._shipped_accumulator.__name__,
            a_scale=scale_kind(self.A, "A"),
            b_scale=scale_kind(self.B, "B"),
            epilogue=None if bound is None else epilogue_kind(bound.plan),
            **vectors,
        )
        m, n, k, batch, groups = self.sizes
        has_pitch = kind.convolution is None and m > 1 and a.stride[-1] == 1 and a.stride[-2] != k
        pitch = a.stride[-2] * a.dtype.width // 8 if has_pitch else None
        allowed = bool(controls.fast_accumulation), controls.max_sms
        return GemmProblem(kind, m, n, k, batch, groups or 0, pitch, *allowed)

    @property
    def _shipped_accumulator(self) -> type[Numeric]:
        """warploom's kernels add in FP32 where FP16 would do, since it is no less exact.

        It would not do for an input that is widened to BF16, which no MMA adds in FP16.
        """
        asked, inputs = to_cutlass_type(self.accumulator_type), (self.A.dtype, self.B.dtype)
        if inputs in MIXED_DTYPES and BFloat16 in inputs:
            return asked
        return Float32 if asked is Float16 else asked

    def _kind(self, a: TensorWrapper, b: TensorWrapper, result: TensorWrapper) -> GemmKind:
        return GemmKind(matrix_kind(a, "A"), matrix_kind(b, "B"), matrix_kind(result, "out"))

    def _numbers(self) -> dict[str, int | float]:
        operands = {} if self.epilogue is None else self.epilogue.operands
        return {f"epilogue.{name}": x for name, x in operands.items() if is_number(x)}

    def _options(self) -> tuple[Any, ...]:
        inputs = source_of(self.A), source_of(self.B)
        scaled = [scaling_of(x) for x in inputs]
        fused = self.epilogue and self.epilogue.traced
        return type(self), self.accumulator_type, self.performance, fused, *scaled

    def _title(self) -> str:
        return f"this GEMM ({self.sizes})"


def accum_type(a: Any, b: Any) -> type[Numeric]:
    """Return the type of an epilogue's `accum`, which is the accumulator after any scales."""
    is_float = mma_dtype(a.dtype, b.dtype).is_float
    return Float32 if is_float or isinstance(source_of(a), ScaledOperand) else Int32


def gated_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of a gated epilogue's result, given that of the accumulator."""
    if shape[-1] % 2:
        raise ValueError(f"a gated epilogue halves N, so `B` can't have {shape[-1]} columns")
    return (*shape[:-1], shape[-1] // 2)


def _without_unit_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
