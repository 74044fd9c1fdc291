"""Cluster launch control: a running cluster takes over the work of one that has not started.

A response is 16 opaque bytes of shared memory. The queries take it as two U64s, low half first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..hw.warp import WARP_SIZE
from ..ir import BLACKWELL_FAMILIES, PRED, S32, SM_100, U32, U64, AnyOf, Target
from ..machine import Warp
from ..machine.sync import launch_control
from .instruction import DeviceInstruction, Lanes
from .spelling import flag, one_of


@dataclass(frozen=True)
class TryCancel(DeviceInstruction):
    """Ask to cancel a cluster. The operands are the shared addresses of response and mbarrier.

    The mbarrier receives 16 bytes. With `multicast` every CTA of the cluster is answered.
    """

    multicast: bool = False

    name = "clusterlaunchcontrol.try_cancel"
    operand_types = (U32, U32)
    work = 20

    @property
    def needs(self) -> Target | AnyOf:
        return BLACKWELL_FAMILIES if self.multicast else SM_100

    def ptx(self, response: str, barrier: str) -> str:
        mnemonic = f"{self.name}.async.shared::cta.mbarrier::complete_tx::bytes"
        mnemonic += flag(".multicast::cluster::all", self.multicast)
        return f"{mnemonic}.b128 [{response}], [{barrier}];"

    def execute(self, warp: Warp, response: Lanes, barrier: Lanes) -> None:
        for address, signalled in warp.each_lane(response, barrier):
            launch_control.try_cancel(warp, address, signalled, self.multicast)


class CancelQuery(DeviceInstruction):
    """An instruction that decodes a response."""

    name = "clusterlaunchcontrol.query_cancel"
    needs = SM_100
    operand_types = (U64, U64)

    def _query(self, question: str, d: str, low: str, high: str) -> str:
        packing = f".reg .b128 response; mov.b128 response, {{{low}, {high}}};"
        return f"{packing} {self.name}.{question}.b128 {d}, response;"

    def _answer(self, warp: Warp, is_cancelled: bool, first_block: tuple[int, ...]) -> int:
        raise NotImplementedError

    def execute(self, warp: Warp, low: Lanes, high: Lanes) -> Lanes:
        answers = np.zeros(WARP_SIZE, self.result_types[0].dtype)
        for halves in warp.each_group(low, high):
            answers[warp.active] = self._answer(warp, *launch_control.read_response(warp, *halves))
        return answers


@dataclass(frozen=True)
class IsCancelled(CancelQuery):
    """Give whether a cluster was cancelled."""

    result_types = (PRED,)

    def ptx(self, d: str, low: str, high: str) -> str:
        return self._query("is_canceled.pred", d, low, high)

    def _answer(self, warp: Warp, is_cancelled: bool, first_block: tuple[int, ...]) -> int:
        if not (is_cancelled or warp.block.failed_cancel):
            warp.block.failed_cancel = warp.site.show(f"saw that in {warp.agent}")
        return is_cancelled


@dataclass(frozen=True)
class CancelledBlock(CancelQuery):
    """Give the index along an `axis` of the cancelled cluster's first CTA, if there is one."""

    axis: str

    result_types = (S32,)

    def __post_init__(self) -> None:
        one_of("the axis", self.axis, ("x", "y", "z"))

    def ptx(self, d: str, low: str, high: str) -> str:
        return self._query(f"get_first_ctaid::{self.axis}.b32", d, low, high)

    def _answer(self, warp: Warp, is_cancelled: bool, first_block: tuple[int, ...]) -> int:
        return first_block["xyz".index(self.axis)]
