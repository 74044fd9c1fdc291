"""The enumerations that several families of operations share."""

from __future__ import annotations

from enum import Enum

__all__ = [
    "CacheEvictionPriority",
    "CtaGroup",
    "L2PrefetchSize",
    "LoadCacheMode",
    "MemoryOrder",
    "MemoryScope",
    "OperandMajorMode",
    "OutputMajorMode",
    "SharedSpace",
    "StoreCacheMode",
]


class OperandMajorMode(Enum):
    """Which mode of an MMA's input is contiguous."""

    MN = "mn"
    K = "k"

    @classmethod
    def _missing_(cls, value: object) -> OperandMajorMode | None:
        return cls.__members__.get(str(value).upper())


class CtaGroup(Enum):
    """Whether an operation is done by one CTA, or by a pair of adjacent CTAs of the cluster."""

    ONE = 1
    TWO = 2


class OutputMajorMode(Enum):
    """Which mode of an MMA's output (M, N) is contiguous."""

    M = "m"
    N = "n"


class MemoryOrder(Enum):
    """The ordering of an access in PTX's memory model. CONSTANT is a load of read-only data."""

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
    SC = "sc"
    MMIO = "mmio"
    CONSTANT = "constant"
    VOLATILE = "volatile"


class MemoryScope(Enum):
    """The threads that a relaxed, acquiring or releasing access is ordered with."""

    CTA = "cta"
    CLUSTER = "cluster"
    GPU = "gpu"
    SYS = "sys"


class L2PrefetchSize(Enum):
    """How many bytes around a load are prefetched into L2."""

    NONE = None
    SIZE_64B = 64
    SIZE_128B = 128
    SIZE_256B = 256


class CacheEvictionPriority(Enum):
    """The eviction priority that an access gives its data in L1."""

    EVICT_NORMAL = "evict_normal"
    EVICT_FIRST = "evict_first"
    EVICT_LAST = "evict_last"
    EVICT_UNCHANGED = "evict_unchanged"
    NO_ALLOCATE = "no_allocate"


class LoadCacheMode(Enum):
    """The cache operator of a load.

    ALWAYS caches at all levels, and GLOBAL only in L2. STREAMING is for data that is read once, and
    LAST_USE for data that is not read again. NONE fetches the data anew at each load.
    """

    ALWAYS = "ca"
    GLOBAL = "cg"
    STREAMING = "cs"
    LAST_USE = "lu"
    NONE = "cv"


class StoreCacheMode(Enum):
    """The cache operator of a store.

    WRITE_BACK is the default, which NONE also gives. GLOBAL caches only in L2, STREAMING is for
    data that is not reused, and WRITE_THROUGH writes through L2 to system memory.
    """

    WRITE_BACK = "wb"
    GLOBAL = "cg"
    STREAMING = "cs"
    WRITE_THROUGH = "wt"
    NONE = None


class SharedSpace(Enum):
    """Whether a shared address is the CTA's own, or that of any CTA of the cluster."""

    CTA = "cta"
    CLUSTER = "cluster"
