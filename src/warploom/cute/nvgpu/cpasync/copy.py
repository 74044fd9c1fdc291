"""The asynchronous copies that need no tensor map. Each thread that calls `copy` issues its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, ClassVar

from ....frontend.control.branches import only_if
from ....frontend.numeric import Int32, Numeric, Uint16, select, to_ir
from ....hw.spaces import Space
from ....ir import U32, Value
from ....isa.async_copy import CopyAsync, StoreAsync
from ....isa.bulk_copy import BulkCopy, BulkPrefetch
from ....isa.memory import MapToBlock, Prefetch
from ....layout import Layout, size
from ...arch.operands import shared_address
from ...atom import CopyOp, CopyTrait, FieldEnum, one_thread_layout
from ...bounds import access
from ...pointer import Pointer
from ...storage import AddressSpace, storage_bits
from ...tensor import Tensor
from ...transfer import (
    GLOBAL,
    REGISTERS,
    SHARED,
    Vectors,
    check_same_type,
    guard_of_each_call,
    leading_run,
    pointer_in,
    policy_operands,
    refuse_options,
    run_offsets,
    values_per_copy,
)
from ..common import CacheField
from ..fragments import to_words
from ..modes import L2PrefetchSize, LoadCacheMode

_CLUSTER = (AddressSpace.dsmem, AddressSpace.smem)
_BULK_ALIGNMENT = 16


class CopyG2STrait(CopyTrait):
    """`cp.async`. Its one field is `cache_policy`."""

    fields = CacheField
    op: CopyG2SOp
    cache_policy: Any = None
    l2_prefetch_size = L2PrefetchSize.NONE

    @property
    def _bytes(self) -> int:
        return self.values * storage_bits(self.value_type) // 8

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        source = pointer_in(self, "source", src, GLOBAL)
        target = pointer_in(self, "destination", dst, SHARED)
        check_same_type(src, dst)
        guards = guard_of_each_call(self, src, dst, guards)
        reads, writes = (run_offsets(self, x, self.values, self._bytes) for x in (src, dst))
        policy, cache = policy_operands(self.cache_policy), self.op.cache_mode.value
        for guard, read, write in zip(guards, reads, writes):
            sizes = [] if guard is True else [select(guard, self._bytes, 0).ir]
            around = self.l2_prefetch_size.value
            start = CopyAsync(self._bytes, cache, bool(sizes), around, bool(policy))
            addresses = target.address_of(write), source.address_of(read)
            access(start, *addresses, *sizes, *policy, reads=source, writes=target)

    def prefetch(self, src: Tensor) -> None:
        source = pointer_in(self, "source", src, GLOBAL)
        for offset in run_offsets(self, src, self.values, self._bytes):
            Prefetch(source.space)(source.address_of(offset))


@dataclass(frozen=True)
class CopyG2SOp(CopyOp):
    """An asynchronous copy from global to shared memory by each thread (`cp.async`).

    `make_copy_atom` takes `num_bits_per_copy`, which is 32, 64 or 128 and by default one element,
    and `l2_prefetch_size`. The `cache_mode` GLOBAL bypasses L1, and is only for 128 bits. Where a
    predicate is false, nothing is read and zeros are written.

    Wait for the copies with `cute.arch.cp_async_commit_group` and `cute.arch.cp_async_wait_group`.
    """

    cache_mode: LoadCacheMode = LoadCacheMode.ALWAYS

    def __post_init__(self) -> None:
        modes = (LoadCacheMode.ALWAYS, LoadCacheMode.GLOBAL)
        self._require_among("cache_mode", self.cache_mode, modes)

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        values = values_per_copy(self, copy_internal_type, options.pop("num_bits_per_copy", 0))
        around = options.pop("l2_prefetch_size", L2PrefetchSize.NONE)
        refuse_options(self, options)
        self._require_among("l2_prefetch_size", around, tuple(L2PrefetchSize))
        self._require_among(
            f"num_bits_per_copy for {self.cache_mode}",
            values * storage_bits(copy_internal_type),
            (128,) if self.cache_mode is LoadCacheMode.GLOBAL else (32, 64, 128),
        )
        trait = CopyG2STrait(self, copy_internal_type, one_thread_layout(values))
        trait.l2_prefetch_size = around
        return trait


class BulkField(FieldEnum):
    """The fields of the bulk copies. Each operation says which it has."""

    MBAR_PTR = "mbar_ptr"
    MCAST_MASK = "mcast_mask"
    CTA_RANK = "cta_rank"
    CACHE_POLICY = "cache_policy"


class SignallingTrait(CopyTrait):
    """A copy that counts its bytes on an mbarrier in the CTA that gets them."""

    mbar_ptr: Pointer | None = None
    cta_rank: Any = None

    def _in_target(self, address: Value) -> Value:
        """With `cta_rank`, an address is that of the same place in that CTA."""
        if self.cta_rank is None:
            return address
        mapped: Value = MapToBlock()(address, to_ir(self.cta_rank, Int32))
        return mapped

    def _barrier(self) -> Value:
        self.op._require(self.mbar_ptr is not None, "copy needs mbar_ptr, the mbarrier to signal")
        assert self.mbar_ptr is not None
        return self._in_target(shared_address(self.mbar_ptr, "mbar_ptr"))


class BulkTrait(SignallingTrait):
    """`cp.async.bulk`. An atom of one element copies the longest runs that it can."""

    op: BulkOp
    mcast_mask: Any = None
    cache_policy: Any = None

    def _runs(self, role: str, tensor: Tensor, spaces: Any, count: int) -> list[Value]:
        pointer = pointer_in(self, role, tensor, spaces)
        if pointer.swizzle or not isinstance(tensor.layout, Layout):
            raise ValueError(f"a bulk copy can't swizzle, but its {role} is {tensor}")
        if count * storage_bits(self.value_type) % (8 * _BULK_ALIGNMENT):
            raise ValueError(
                f"a bulk copy moves runs of a multiple of 16 bytes, but only {count} elements of "
                f"{tensor} are contiguous in both tensors"
            )
        return [pointer.address_of(at) for at in run_offsets(self, tensor, count, _BULK_ALIGNMENT)]

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        op = self.op
        check_same_type(src, dst)
        guards = guard_of_each_call(self, src, dst, guards) if self.values > 1 else guards
        if size(src) != size(dst):
            raise ValueError(f"the tensors of a copy must be of one size, but are {src} and {dst}")
        span = size(src) // len(guards)
        count = self.values if self.values > 1 else gcd(leading_run(src), leading_run(dst), span)
        reads = self._runs("source", src, GLOBAL if op._source is Space.GLOBAL else SHARED, count)
        writes = self._runs("destination", dst, _CLUSTER if op._target.is_shared else GLOBAL, count)
        extras = [self._barrier()] if op._target.is_shared else []
        if op._is_multicast:
            op._require(self.mcast_mask is not None, "copy needs mcast_mask, the CTAs to get it")
            extras.append(to_ir(self.mcast_mask, Uint16))
        policy = policy_operands(self.cache_policy)
        start = BulkCopy(op._target, op._source, op._is_multicast, bool(policy))
        length = count * storage_bits(self.value_type) // 8
        for index, (read, write) in enumerate(zip(reads, writes)):
            with only_if(guards[index * count // span]):
                ends = self._in_target(write), read
                access(
                    start, *ends, length, *extras, *policy, reads=src.iterator, writes=dst.iterator
                )

    def prefetch(self, src: Tensor) -> None:
        count = self.values if self.values > 1 else leading_run(src)
        policy = policy_operands(self.cache_policy)
        for read in self._runs("source", src, GLOBAL, count):
            BulkPrefetch(bool(policy))(read, count * storage_bits(self.value_type) // 8, *policy)


class BulkLoadTrait(BulkTrait):
    fields = (BulkField.MBAR_PTR, BulkField.MCAST_MASK, BulkField.CACHE_POLICY)


class BulkStoreTrait(BulkTrait):
    fields = (BulkField.CACHE_POLICY,)


class BulkPeerTrait(BulkTrait):
    fields = (BulkField.MBAR_PTR, BulkField.CTA_RANK)


@dataclass(frozen=True)
class BulkOp(CopyOp):
    """A copy by the TMA unit of contiguous, aligned runs of a multiple of 16 bytes.

    Call `copy` in one thread. `num_bits_per_copy` fixes the length of a run.
    """

    _trait: ClassVar[type[BulkTrait]] = BulkLoadTrait
    _source: ClassVar[Space] = Space.GLOBAL
    _target: ClassVar[Space] = Space.SHARED_CLUSTER
    _is_multicast: ClassVar[bool] = False

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        bits = options.pop("num_bits_per_copy", 0)
        values = values_per_copy(self, copy_internal_type, bits)
        refuse_options(self, options)
        self._require(bits % 128 == 0, f"num_bits_per_copy must be a multiple of 128, not {bits}")
        return self._trait(self, copy_internal_type, one_thread_layout(values))


class CopyBulkG2SOp(BulkOp):
    """A bulk copy from global to shared memory, without a tensor map (`cp.async.bulk`).

    It moves contiguous runs whose addresses and sizes are multiples of 16 bytes. `make_copy_atom`
    takes `num_bits_per_copy` to fix a run's length, which is otherwise the longest possible.

    Call `cute.copy` in one thread, with `mbar_ptr`, the mbarrier that counts the bytes. It also
    takes `cache_policy`.
    """


class CopyBulkG2SMulticastOp(BulkOp):
    """A bulk copy from global memory to the shared memory of several CTAs of the cluster.

    It is as `CopyBulkG2SOp`, but `cute.copy` also needs `mcast_mask`, with a bit for each CTA.
    """

    _is_multicast = True


class CopyBulkS2GOp(BulkOp):
    """A bulk copy from shared to global memory, of runs as for `CopyBulkG2SOp`.

    It joins the calling thread's bulk group; see `cute.arch.cp_async_bulk_commit_group`.
    `cute.copy` takes `cache_policy`.
    """

    _trait, _source, _target = BulkStoreTrait, Space.SHARED, Space.GLOBAL


class CopyBulkS2SOp(BulkOp):
    """A bulk copy from shared memory to that of another CTA, of runs as for `CopyBulkG2SOp`.

    `cute.copy` needs `mbar_ptr`. That and the destination point into the other CTA, or else the
    keyword `cta_rank` says which CTA is meant.
    """

    _trait, _source = BulkPeerTrait, Space.SHARED


class DsmemStoreTrait(SignallingTrait):
    """`st.async`."""

    fields = (BulkField.MBAR_PTR, BulkField.CTA_RANK)

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        pointer_in(self, "source", src, REGISTERS)
        target = pointer_in(self, "destination", dst, _CLUSTER)
        check_same_type(src, dst)
        guards, count = guard_of_each_call(self, src, dst, guards), self.values
        writes = run_offsets(self, dst, count, count * storage_bits(self.value_type) // 8)
        values, barrier = Vectors(src, count), self._barrier()
        word = self.value_type.ir_type if self.value_type.width >= 32 else U32
        for call, (guard, write) in enumerate(zip(guards, writes)):
            words = to_words(values.load_share(call), word)
            with only_if(guard):
                address = self._in_target(target.address_of(write))
                access(StoreAsync(word, len(words)), address, *words, barrier, writes=target)


@dataclass(frozen=True)
class CopyDsmemStoreOp(CopyOp):
    """An asynchronous store from registers to the shared memory of a cluster's CTA (`st.async`).

    `num_bits_per_copy` is 32, 64 or 128. `cute.copy` needs `mbar_ptr`. That and the destination
    point into the other CTA, or else the keyword `cta_rank` says which CTA is meant.
    """

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        values = values_per_copy(self, copy_internal_type, options.pop("num_bits_per_copy", 0))
        refuse_options(self, options)
        bits = values * storage_bits(copy_internal_type)
        self._require_among("num_bits_per_copy", bits, (32, 64, 128))
        return DsmemStoreTrait(self, copy_internal_type, one_thread_layout(values))
