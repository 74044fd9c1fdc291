"""Making tensor maps on the host, and editing them in a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import CompileError
from ..hw.spaces import Space
from ..hw.tensor_map import (
    PADDED_ROW,
    TENSOR_MAP_BYTES,
    DataType,
    SwizzleMode,
    TensorMapFormat,
    field_place,
)
from ..ir import (
    S32,
    S64,
    SM_90,
    SM_90A_OR_BLACKWELL,
    SM_100,
    TENSOR_MAP,
    U32,
    U64,
    Effect,
    Facts,
    Number,
    Type,
    Value,
    current,
)
from ..machine import Warp
from ..machine.checks.clocks import Row
from ..machine.lanes import LANE_IDS, as_bytes, every_lane
from .instruction import Collective, DeviceInstruction, Instruction, Lanes, Text, require
from .spelling import SCOPES, one_of


@dataclass(frozen=True)
class EncodeTensorMap(TensorMapFormat, Instruction):
    """Make a tensor map. A kernel that uses the result receives it as a grid constant.

    The operands are the U64 address, then `rank` dimensions and `rank - 1` strides in bytes, all
    S64s. With `im2col`, `box` is (channels, pixels), and S32s follow: the lower corner, the upper
    corner and the traversal strides, `rank - 2` of each. Everything goes from the innermost out.
    """

    name = "making a tensor map"
    result_types = (TENSOR_MAP,)
    effect = Effect.PARTIAL
    runs_on_device = False

    def __post_init__(self) -> None:
        require(
            not self.im2col or (self.rank >= 3 and self.element_strides is None),
            "an im2col tensor map has a rank of at least 3, and its traversal strides are operands",
        )
        # What is static is checked now, with operands that break no rule.
        spatial = self.spatial_rank
        self.build(
            0, *[PADDED_ROW] * self.rank, *[0] * (self.rank - 1 + 2 * spatial), *[1] * spatial
        )

    def __call__(self, *operands: Value | Number) -> Any:
        target, kind = current(self).function.target, self.data_type
        if kind.bits < 8 or self.swizzle is SwizzleMode.BYTES_128_ATOM_32:
            what = f"of {kind.name}" if kind.bits < 8 else "that swizzles in atoms of 32 bytes"
            if not target.includes(SM_100):
                raise CompileError(f"a tensor map {what} needs sm_100, but the target is {target}")
        return super().__call__(*operands)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U64, *[S64] * (2 * self.rank - 1), *[S32] * (3 * self.spatial_rank))


@dataclass(frozen=True)
class TensorMapAddress(DeviceInstruction):
    """The generic address of a tensor map that the host made.

    `only_loads` promises that nothing is stored through a copy of it.
    """

    only_loads: bool = False

    name = "the address of a tensor map"
    operand_types = (TENSOR_MAP,)
    result_types = (U64,)
    effect = Effect.PURE

    def cuda(self, tensor_map: Text) -> str:
        return f"(u64)&{tensor_map}"

    def facts(self, tensor_map: Value) -> Facts:
        return Facts(64, 0, U64.high)

    def evaluate(self, tensor_map: Lanes) -> Lanes:
        return tensor_map  # The simulator passes a map by its address.


@dataclass(frozen=True)
class PrefetchTensorMap(DeviceInstruction):
    """A hint to fetch the tensor map at a generic address."""

    name = "prefetch.tensormap"
    operand_types = (U64,)
    needs = SM_90

    def ptx(self, address: str) -> str:
        return f"{self.name} [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        """A hint has no effect."""


# PTX's name for each field, and the `TensorMap`'s.
_FIELDS = {
    "global_address": "address",
    "rank": "last_dimension",
    "box_dim": "box",
    "global_dim": "dims",
    "global_stride": "strides",
    "element_stride": "element_strides",
    "elemtype": "data_type",
    "interleave_layout": "interleave",
    "swizzle_mode": "swizzle",
    "fill_mode": "oob_fill",
}
_ORDINALS = {"box_dim": 5, "global_dim": 5, "global_stride": 4, "element_stride": 5}
_CHOICES = {"elemtype": 13, "interleave_layout": 3, "swizzle_mode": 4, "fill_mode": 2}
# PTX numbers three of the element types otherwise than the driver does.
_RENUMBERED = {8: DataType.FLOAT32_FTZ, 9: DataType.FLOAT64, 10: DataType.BFLOAT16}


@dataclass(frozen=True)
class ReplaceInTensorMap(DeviceInstruction):
    """`tensormap.replace`: change one `field`, named as in PTX, of the tiled map at an address.

    `immediate` is the ordinal for box_dim, global_dim, global_stride and element_stride. For
    elemtype, interleave_layout, swizzle_mode and fill_mode it is the new value, as PTX numbers
    them. The others take that as a second operand: a U64 for an address or a stride in bytes,
    and an S32 otherwise. The value of rank is one less than the rank. `only_loads` promises that
    nothing is stored through the map.
    """

    space: Space
    field: str
    immediate: int | None = None
    only_loads: bool = False

    needs = SM_90A_OR_BLACKWELL

    def __post_init__(self) -> None:
        require(self.space is not Space.SHARED_CLUSTER, "a peer's tensor map can't be edited")
        one_of("the field", self.field, tuple(_FIELDS))
        count = (_ORDINALS | _CHOICES).get(self.field)
        one_of(
            f"the immediate of {self.field}", self.immediate, (*range(count),) if count else (None,)
        )

    @property
    def name(self) -> str:
        return f"tensormap.replace.tile.{self.field}"

    @property
    def _is_wide(self) -> bool:
        return self.field in ("global_address", "global_stride")

    @property
    def operand_types(self) -> tuple[Type, ...]:
        value = () if self.field in _CHOICES else (U64 if self._is_wide else S32,)
        return (self.space.address_type, *value)

    def ptx(self, address: str, *value: str) -> str:
        immediate = [] if self.immediate is None else [str(self.immediate)]
        operands = ", ".join([f"[{address}]", *immediate, *value])
        return f"{self.name}{self.space.value}.b1024.b{64 if self._is_wide else 32} {operands};"

    def execute(self, warp: Warp, address: Lanes, value: Lanes = None) -> None:
        index = self.immediate or 0
        if value is None:
            value = np.uint8(_RENUMBERED.get(index, index) if self.field == "elemtype" else index)
            index = 0
        offset, size = field_place(_FIELDS[self.field], index)
        # A value too large for its place must stay invalid.
        value = np.minimum(value.view(f"u{value.itemsize}").astype(np.uint64), (1 << 8 * size) - 1)
        for byte, column in enumerate(as_bytes([value]).T[:size]):
            warp.write(self.space, address + address.dtype.type(offset + byte), column[:, None])


@dataclass(frozen=True)
class PublishTensorMap(Collective):
    """`tensormap.cp_fenceproxy`: the warp copies a map to global memory and releases it.

    The operands are the U64 destination and the U32 source in shared memory.
    """

    scope: str = "gpu"

    name = "tensormap.cp_fenceproxy"
    operand_types = (U64, U32)
    needs = SM_90
    is_aligned = True
    needs_whole_warp = True
    moved_operands = ()

    def __post_init__(self) -> None:
        one_of("the scope", self.scope, SCOPES)

    def ptx(self, destination: str, source: str) -> str:
        fence = f"tensormap::generic.release.{self.scope}.sync.aligned"
        return f"{self.name}.global.shared::cta.{fence} [{destination}], [{source}], 128;"

    def execute(self, warp: Warp, destination: Lanes, source: Lanes) -> None:
        share = TENSOR_MAP_BYTES // len(LANE_IDS)
        offsets = (LANE_IDS * share).astype(np.uint32)
        data = warp.read(Space.SHARED, every_lane(source) + offsets, share)
        warp.write(Space.GLOBAL, every_lane(destination) + offsets, data)
        warp.order.meet(warp.mask)
        warp.order.fence(warp.mask, Row.TENSOR_MAP)
