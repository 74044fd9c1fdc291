"""Atoms: one copy or MMA instruction, with the layouts that say which thread holds what.

An `Op` names an instruction. Its `Trait` holds the layouts and the fields that can be set at run
time, and emits the instruction. An `Atom` is the pair, as kernels use it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast, overload

from ..errors import CompileError
from ..frontend.immutable import Immutable
from ..frontend.numeric import Numeric
from ..frontend.user_op import public_op
from ..layout import Layout, concat, pretty_str, rank, size
from ..layout.core import domain_of
from ..layout.modes import split
from .pointer import check_dtype
from .tensor import Tensor, make_rmem_tensor, make_rmem_tensor_like

Init = TypeVar("Init", bound=Callable[..., None])


class OpError(CompileError, ValueError):
    """The error for an operation whose parameters the instruction does not support.

    It takes the operation, a message and a suggestion. Any other arguments make up the message.
    """

    @overload
    def __init__(self, op: object, message: str, suggestion: str = "") -> None: ...
    @overload
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        op, hint, words = kwargs.pop("op", None), kwargs.pop("suggestion", None), list(args)
        if op is None and words and not isinstance(words[0], str):
            is_followed = len(words) > 1 or "message" in kwargs
            op = words.pop(0) if is_followed else None
        if op is not None and hint is None and len(words) == 2:
            hint = words.pop()
        if "message" in kwargs:
            words.append(kwargs.pop("message"))
        cause = ", ".join([*map(str, words), *(f"{name}={x!r}" for name, x in kwargs.items())])
        super().__init__(cause if op is None else f"{type(op).__name__}: {cause}", str(hint or ""))


class Op(Immutable):
    """An instruction and its static parameters. Subclasses are frozen dataclasses."""

    def _require(self, holds: object, rule: str, suggestion: str = "") -> None:
        if not holds:
            raise OpError(self, rule, suggestion)

    def _require_among(self, what: str, value: object, choices: Sequence[object]) -> None:
        listed = " or ".join(map(str, choices))
        self._require(value in choices, f"{what} must be {listed}, not {value}")

    @contextmanager
    def _checked_by_isa(self) -> Iterator[None]:
        """Report as this operation's fault an instruction that PTX forbids."""
        try:
            yield
        except ValueError as error:
            raise OpError(self, str(error)) from None


class MmaOp(Op):
    """A matrix multiply-accumulate."""

    def _settle_shape(self, shape: Any) -> tuple[int, ...]:
        """Check that the instruction's shape is static, and keep it as a tuple."""
        self._require(
            isinstance(shape, tuple | list) and [type(x) for x in shape] == [int] * 3,
            f"the instruction's shape must be three Python ints (M, N, K), not {shape}",
        )
        object.__setattr__(self, "shape_mnk", tuple(shape))
        return tuple(shape)

    def _make_trait(self) -> MmaTrait:
        raise NotImplementedError


class CopyOp(Op):
    """A copy."""

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        raise NotImplementedError


def normalize_field_to_ir_name(field: Any, admissible_fields: Any) -> str:
    """Return the name of an atom's field, such as "accum_c" for `Field.ACCUMULATE`.

    `field` must be a member of `admissible_fields`, or the name of one.
    """
    admissible = list(admissible_fields)
    names: list[str] = [each._to_ir_field_name() for each in admissible]
    for each, name in zip(admissible, names):
        if field is each or (isinstance(field, str) and field == name):
            return name
    choices = ", ".join(f"{each} ({name!r})" for each, name in zip(admissible, names))
    raise ValueError(f"{field!r} is not a field of this atom, which has {choices or 'none'}")


class FieldEnum(Enum):
    """The base of the enumerations of fields. A member's value is the trait's attribute."""

    def _to_ir_field_name(self) -> str:
        return str(self.value)


class Trait:
    """What an atom knows of its instruction. Only the attributes in `fields` ever change."""

    fields: ClassVar[Iterable[FieldEnum]] = ()
    op: Op
    thr_id: Layout

    @property
    def value(self) -> Self:
        """The trait itself, which is what `Trait(value)` takes."""
        return self

    def set(self, field: Any, value: Any, *, loc: object = None, ip: object = None) -> None:
        """Set a field, to a constant or a run-time value."""
        setattr(self, normalize_field_to_ir_name(field, self.fields), value)

    def get(self, field: Any, *, loc: object = None, ip: object = None) -> Any:
        """Return the value of a field."""
        return getattr(self, normalize_field_to_ir_name(field, self.fields))

    def unpack(self, *, loc: object = None, ip: object = None, **values: Any) -> Self:
        """Return a copy with these fields set, ready to be issued. None leaves a field as it is."""
        bound, names = copy.copy(self), [field.value for field in self.fields]
        for name, value in values.items():
            if value is None:
                continue
            if name not in names:
                takes = f"only {', '.join(names)}" if names else "no options"
                raise TypeError(f"a {type(self.op).__name__} has no `{name}`; it takes {takes}")
            setattr(bound, name, value)
        return bound


def or_from_value(init: Init) -> Init:
    """Let a trait also be made as `Trait(value)`, from another's `value` or `unpack()`."""

    @wraps(init)
    def initialise(self: Trait, *args: Any, **kwargs: Any) -> None:
        if len(args) + len(kwargs) != 1 or kwargs.keys() - {"value"}:
            init(self, *args, **kwargs)
            return
        (value,) = *args, *kwargs.values()
        if not isinstance(value, Trait) or not isinstance(self, type(value)):
            name = type(self).__name__
            raise TypeError(f"a {name} is made from the `value` of another, not from {value!r}")
        vars(self).update(vars(value))

    return cast(Init, initialise)


class CopyTrait(Trait):
    """The layouts of a copy, from (thread, value) to an element of what one instruction moves.

    A tiled copy's own layout is in terms of `layout_ref`, which is the side in registers.
    """

    def __init__(
        self,
        op: CopyOp,
        value_type: type[Numeric],
        layout_src: Layout,
        layout_dst: Layout | None = None,
        layout_ref: Layout | None = None,
    ) -> None:
        self.op = op
        self.value_type = value_type
        self.thr_id = Layout(size(layout_src, 0))
        self.layout_src = layout_src
        self.layout_dst = layout_src if layout_dst is None else layout_dst
        self.layout_ref = layout_src if layout_ref is None else layout_ref

    @property
    def values(self) -> int:
        """How many elements a thread has in one instruction."""
        return int(size(self.layout_ref, 1))

    def accompany(self, dst: Tensor) -> None:
        """Take the second tensor of a `dst` that is a pair."""
        raise TypeError(f"`dst` must be one tensor for a {type(self.op).__name__}")

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        """Copy tensors of static shape. The guards, one or more, cover equal shares of them."""
        raise NotImplementedError

    def source_view(self, src: Tensor) -> Tensor:
        """Return a source in the shape that a tiled copy of this atom partitions."""
        return src

    def prefetch(self, src: Tensor) -> None:
        """Hint that a tensor of static shape will be copied."""
        raise TypeError(f"a {type(self.op).__name__} has nothing to prefetch")


def one_thread_layout(values: int) -> Layout:
    """Return the (thread, value) layout of an instruction that a single thread runs."""
    return Layout((1, values), (0, 1 if values > 1 else 0))


class MmaTrait(Trait):
    """The layouts of an MMA's "A", "B" and "C", from (thread, value) to a column-major index."""

    compression = 1  # How many of K each stored element of A stands for.

    @or_from_value
    def __init__(
        self,
        op: MmaOp,
        shape_mnk: tuple[int, ...],
        dtypes: Sequence[type[Numeric]],
        layouts: Sequence[Layout],
    ) -> None:
        self.op = op
        self.shape_mnk = shape_mnk
        self.thr_id = Layout(size(layouts[0], 0))
        self.dtypes = dict(zip("ABC", dtypes))
        self.layouts = dict(zip("ABC", layouts))

    def make_fragment(self, operand: str, partition: Any) -> Tensor:
        """Return what the instruction takes for a partitioned tensor, or for its shape."""
        dtype = self.dtypes[operand]
        if operand != "C" and isinstance(partition, Tensor) and rank(partition) > 1:
            # An instruction's values lie in its own order; the other modes follow the source.
            values, *rest = split(domain_of(partition))
            return make_rmem_tensor_like(concat(Layout(values.shape), *rest), dtype)
        return make_rmem_tensor(getattr(partition, "shape", partition), dtype)

    def accompany(self, operand: str, tensor: Tensor) -> None:
        """Take the tensor that `gemm` was given with A or B: its scales, or its metadata."""
        raise TypeError(f"`{operand.lower()}` must be one tensor for a {type(self.op).__name__}")

    def multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        """Emit D = A B + C for (V, M, N), (V, M, K), (V, N, K) and (V, M, N) of static shape."""
        raise NotImplementedError

    def check_values(self, operand: str, fragment: Any) -> None:
        """Refuse a tensor or a shape whose first mode is not one instruction's share."""
        needed = size(self.layouts[operand], 1)
        if size(fragment, 0) != needed:
            shape = pretty_str(getattr(fragment, "shape", fragment))
            raise ValueError(
                f"a thread has {needed} values of {operand} in a {type(self.op).__name__}, but "
                f"the first mode of {shape} has {size(fragment, 0)}; use partition_{operand}"
            )

    def check_type(self, operand: str, dtype: type[Numeric]) -> None:
        """Refuse elements of another type than the instruction's. TFloat32 is a Float32."""
        needed = self.dtypes[operand]
        if dtype is not needed and dtype._ir_type is not needed.ir_type:
            raise TypeError(
                f"{operand} of this {type(self.op).__name__} is {needed}, but the tensor holds "
                f"{dtype}; convert it, or make the operation for that type"
            )


class Atom:
    """One instruction, with the layouts that say which thread holds which of its elements."""

    def __init__(self, op: Op, trait: Trait) -> None:
        self._op = op
        self._trait = trait

    @property
    def op(self) -> Any:
        """The operation that the atom was made from."""
        return self._op

    @property
    def type(self) -> str:
        """A description of the atom, for printing."""
        return f"{type(self).__name__}<{self._op}>"

    @property
    def thr_id(self) -> Layout:
        """The layout of the threads that issue one instruction together."""
        return self._trait.thr_id

    @public_op
    def set(self, modifier: Any, value: Any) -> None:
        """Set the field `modifier`, such as `Field.ACCUMULATE`, for later instructions.

        The value may be a constant or a run-time value.
        """
        self._trait.set(modifier, value)

    @public_op
    def get(self, field: Any) -> Any:
        """Return the value of a field."""
        return self._trait.get(field)

    @public_op
    def with_(self, **kwargs: Any) -> Self:
        """Return an independent copy of the atom, with the named fields set."""
        made = copy.copy(self)
        made._trait = self._trait.unpack(**kwargs)
        return made


class CopyAtom(Atom):
    """One copy instruction for one element type, from `make_copy_atom`.

    Pass it to `cute.copy`, or repeat it over threads with `make_tiled_copy_tv`.
    """

    _trait: CopyTrait

    def __str__(self) -> str:
        return (
            f"Copy Atom\n  ThrID:         {self.thr_id}\n  TV Layout Src: {self.layout_src_tv}\n"
            f"  TV Layout Dst: {self.layout_dst_tv}\n  Value type:    {self.value_type}"
        )

    @property
    def value_type(self) -> Any:
        """The type of the elements that the layouts count."""
        return self._trait.value_type

    @property
    def layout_src_tv(self) -> Layout:
        """The layout from (thread, value) to the elements that one instruction reads."""
        return self._trait.layout_src

    @property
    def layout_dst_tv(self) -> Layout:
        """The layout from (thread, value) to the elements that one instruction writes."""
        return self._trait.layout_dst


class MmaAtom(Atom):
    """One MMA instruction, from `make_mma_atom`.

    `make_tiled_mma` repeats it over warps or warpgroups, and `cute.gemm` runs it.
    """

    _trait: MmaTrait

    def __str__(self) -> str:
        return (
            f"MMA Atom\n  ThrID:           {self.thr_id}\n"
            f"  Shape MNK:       {pretty_str(self.shape_mnk)}\n"
            f"  TV Layout A:     {self.tv_layout_A}\n  TV Layout B:     {self.tv_layout_B}\n"
            f"  TV Layout C:     {self.tv_layout_C}"
        )

    @property
    def shape_mnk(self) -> tuple[int, ...]:
        """The shape (M, N, K) of one instruction."""
        return self._trait.shape_mnk

    @property
    def tv_layout_A(self) -> Layout:
        """The layout from (thread, value) to the column-major index in one instruction's A."""
        return self._trait.layouts["A"]

    @property
    def tv_layout_B(self) -> Layout:
        """The layout from (thread, value) to the column-major index in one instruction's B."""
        return self._trait.layouts["B"]

    @property
    def tv_layout_C(self) -> Layout:
        """The layout from (thread, value) to the column-major index in one instruction's C."""
        return self._trait.layouts["C"]

    @public_op
    def make_fragment_A(self, input: Any) -> Tensor:
        """Return the fragment that `gemm` takes as A, for a result of `partition_A`.

        If the MMA reads A from shared memory, the fragment holds descriptors of the tensor `input`.
        Otherwise it is uninitialised registers, or a layout in TMEM, and `input` may be just a
        shape.
        """
        return self._fragment("A", input)

    @public_op
    def make_fragment_B(self, input: Any) -> Tensor:
        """Return the fragment that `gemm` takes as B, for a result of `partition_B`.

        If the MMA reads B from shared memory, the fragment holds descriptors of the tensor `input`.
        Otherwise it is uninitialised registers, and `input` may be just a shape.
        """
        return self._fragment("B", input)

    @public_op
    def make_fragment_C(self, input: Any) -> Tensor:
        """Return an uninitialised accumulator for a result of `partition_C`, or for its shape.

        A tcgen05 MMA's accumulator has no TMEM behind it yet: pass its layout and an allocated
        pointer to `make_tensor`.
        """
        return self._fragment("C", input)

    def _fragment(self, operand: str, partition: Any) -> Tensor:
        if rank(partition) > 1:
            self._trait.check_values(operand, partition)
        return self._trait.make_fragment(operand, partition)


def check_atom(atom: object, kind: type[Atom], maker: str) -> None:
    """Refuse anything but an atom of the class `kind`, which the function `maker` makes."""
    if not isinstance(atom, kind):
        raise TypeError(f"expected a {kind.__name__}, as {maker} gives, not {type(atom).__name__}")


@public_op
def make_mma_atom(op: MmaOp, **kwargs: Any) -> MmaAtom:
    """Return the atom of an MMA operation from `cute.nvgpu`. The keywords set its fields."""
    if not isinstance(op, MmaOp):
        raise TypeError(f"expected an MMA operation from cute.nvgpu, not {op!r}")
    return MmaAtom(op, op._make_trait().unpack(**kwargs))


@public_op
def make_copy_atom(op: CopyOp, copy_internal_type: type[Numeric], **kwargs: Any) -> CopyAtom:
    """Return the atom of a copy operation from `cute.nvgpu`.

    `copy_internal_type` is the element type of the tensors that it will copy. The keywords, such as
    `num_bits_per_copy`, are those that the operation documents.
    """
    if not isinstance(op, CopyOp):
        raise TypeError(f"expected a copy operation from cute.nvgpu, not {op!r}")
    check_dtype(copy_internal_type)
    return CopyAtom(op, op._make_trait(copy_internal_type, **kwargs))
