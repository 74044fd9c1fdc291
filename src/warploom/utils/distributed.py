"""Flags and reductions between GPUs: counters, spin locks and `multimem`.

A lock is an Int32 in global memory. The `multimem` functions take a multicast address, which
stands for the same place on several GPUs, and move data as Int32 words.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ..cute import arch
from ..cute.arch.operands import word_of
from ..cute.pointer import Pointer
from ..frontend.jit import jit
from ..frontend.numeric import (
    BFloat16,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int32,
    Numeric,
    Scalar,
)
from ..frontend.user_op import public_op
from ..isa.spelling import SCOPES, one_of

__all__ = [
    "atomicAdd", "multimem_ld_reduce", "multimem_ld_reduce_4xf32", "multimem_ld_reduce_8xbf16",
    "multimem_ld_reduce_8xf16", "multimem_ld_reduce_16xe4m3", "multimem_ld_reduce_16xe5m2",
    "multimem_red_add1", "multimem_red_relaxed_gpu_add1", "multimem_red_release_sys_add1",
    "multimem_st", "multimem_st_4xb32", "red_add1", "spin_lock_atom_cas_acquire_wait",
    "spin_lock_atom_cas_relaxed_wait", "spin_lock_ld_lt_relaxed_wait",
]  # fmt: skip

# For each type of element: the accumulator, and PTX's type for a word of them.
_PTX_TYPES = {
    Float32: ("", "f32"),
    Float16: (".acc::f32", "f16x2"),
    BFloat16: (".acc::f32", "bf16x2"),
    Float8E4M3FN: (".acc::f16", "e4m3x4"),
    Float8E5M2: (".acc::f16", "e5m2x4"),
}


@public_op
def atomicAdd(dst_ptr: Pointer, val: Scalar) -> Int32:
    """Atomically add `val` to an Int32, with system scope, and return the old value."""
    return Int32(arch.atomic_add(dst_ptr, Int32(val), scope="sys"))


@public_op
def red_add1(lock_ptr: Pointer, *, order: str, scope: str) -> None:
    """Add 1 to a lock. `order` is "relaxed" or "release", and `scope` "gpu" or "sys"."""
    arch.red(lock_ptr, Int32(1), op="add", sem=order, scope=scope)


@public_op
def multimem_red_add1(lock_ptr: Pointer, *, order: str, scope: str) -> None:
    """Do `red_add1` on every GPU of a multicast address."""
    order, scope = word_of(order), word_of(scope)
    one_of("the memory order", order, ("relaxed", "release"))
    one_of("the scope", scope, SCOPES)
    arch.inline_asm(None, [lock_ptr], f"multimem.red.{order}.{scope}.global.add.u32 [$0], 1;", "l")


multimem_red_relaxed_gpu_add1 = partial(multimem_red_add1, order="relaxed", scope="gpu")
multimem_red_release_sys_add1 = partial(multimem_red_add1, order="release", scope="sys")


@jit
def _swap_when_equal(lock: Pointer, expected: Any, new: Any, order: str, scope: str) -> None:
    while arch.atomic_cas(lock, Int32(expected), Int32(new), sem=order, scope=scope) != expected:
        pass


@public_op
def spin_lock_atom_cas_relaxed_wait(
    lock_ptr: Pointer, *, expected_val: Scalar, reset_val: Scalar, scope: str
) -> None:
    """Wait until a lock holds `expected_val`, and replace that with `reset_val`."""
    _swap_when_equal(lock_ptr, expected_val, reset_val, "relaxed", scope)


@public_op
def spin_lock_atom_cas_acquire_wait(
    lock_ptr: Pointer, *, expected_val: Scalar, reset_val: Scalar, scope: str
) -> None:
    """Do `spin_lock_atom_cas_relaxed_wait` with acquire semantics."""
    _swap_when_equal(lock_ptr, expected_val, reset_val, "acquire", scope)


@jit
def spin_lock_ld_lt_relaxed_wait(lock_ptr: Pointer, *, expected_val: Scalar, scope: str) -> None:
    """Wait while a lock holds less than `expected_val`."""
    while arch.load(lock_ptr, Int32, sem="relaxed", scope=scope) < expected_val:
        pass


def _vector(count: int, first: int) -> tuple[str, str]:
    """Return the qualifier of so many words, and their operand, numbered from `first`."""
    if count not in (1, 2, 4):
        raise ValueError(f"multimem moves 4, 8 or 16 bytes, not {4 * count}")
    names = ", ".join(f"${first + index}" for index in range(count))
    return (f".v{count}", f"{{{names}}}") if count > 1 else ("", names)


@public_op
def multimem_ld_reduce(mc_ptr: Pointer, *, dtype: type[Numeric], num_elements: int) -> Any:
    """Load `num_elements` floats from every GPU of a multicast address, and return their sums.

    They must fill 4, 8 or 16 bytes, and are returned packed in a tuple of Int32s.
    """
    if dtype not in _PTX_TYPES:
        raise TypeError(f"multimem adds {', '.join(map(str, _PTX_TYPES))}, not {dtype}")
    count, rest = divmod(num_elements * dtype.width, 32)
    if rest:
        raise ValueError(f"{num_elements} values of {dtype} don't fill words of 32 bits")
    (precision, word), (vector, results) = _PTX_TYPES[dtype], _vector(count, 0)
    name = f"multimem.ld_reduce.relaxed.sys.global.add{precision}{vector}.{word}"
    text = f"{name} {results}, [${count}];"
    return arch.inline_asm([Int32] * count, [mc_ptr], text, "=r," * count + "l")


multimem_ld_reduce_4xf32 = partial(multimem_ld_reduce, dtype=Float32, num_elements=4)
multimem_ld_reduce_8xf16 = partial(multimem_ld_reduce, dtype=Float16, num_elements=8)
multimem_ld_reduce_8xbf16 = partial(multimem_ld_reduce, dtype=BFloat16, num_elements=8)
multimem_ld_reduce_16xe4m3 = partial(multimem_ld_reduce, dtype=Float8E4M3FN, num_elements=16)
multimem_ld_reduce_16xe5m2 = partial(multimem_ld_reduce, dtype=Float8E5M2, num_elements=16)


@public_op
def multimem_st(mc_ptr: Pointer, *regs: Scalar) -> None:
    """Write 1, 2 or 4 words on every GPU of a multicast address."""
    vector, values = _vector(len(regs), 1)
    text = f"multimem.st.relaxed.sys.global{vector}.f32 [$0], {values};"
    arch.inline_asm(None, [mc_ptr, *regs], text, "l" + ",r" * len(regs))


multimem_st_4xb32 = multimem_st
