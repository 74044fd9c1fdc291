"""A task's run-time state in a pipeline."""

from __future__ import annotations

from typing import Any

from ....cute.integers import bounded
from ....frontend.numeric import Int32, Uint32
from ....pipeline import PipelineState
from ..model.participants import Participant, StageStride
from ..model.steps import Action, Side
from .signals import FrozenPipelineState, Signals


class _Walk:
    """Steps through the stages of one `StageStride`, as if they were a pipeline of their own."""

    def __init__(self, stages: int, stride: StageStride, side: Side, own_warp: Any) -> None:
        self._stride = stride.step
        self._first = own_warp if stride.first is None else stride.first
        self.state = PipelineState(stages // stride.step, 0, 0, int(side is Side.PRODUCER))

    @property
    def current(self) -> FrozenPipelineState:
        return FrozenPipelineState(self.state.index * self._stride + self._first, self.state.phase)

    def pass_over(self, count: Any) -> None:
        state = self.state
        laps, index = divmod(Uint32(state.index + count), state.stages)
        state.index, state.phase = Int32(index), state.phase ^ Int32(laps & 1)


class Cursor:
    """Carries out the steps of one `Participant`. Of a group's members, only one `signals`."""

    def __init__(
        self, participant: Participant, signals: Signals, stages: int, own_warp: Any
    ) -> None:
        self.participant, self.signals, self.stages = participant, signals, stages
        strides = participant.strides
        moving = list(strides) if participant.is_split else [Action.CLOSE]
        self._walks = {
            each: _Walk(stages, strides[each], participant.side, own_warp) for each in moving
        }
        self._newest = self._opener.current.index
        self._is_ready: Any = False

    @property
    def stage(self) -> Any:
        """The stage that work uses."""
        if self.participant.is_split:
            return bounded(self._newest, 0, self.stages - 1)
        return self._opener.current.index

    def test(self, signals: bool) -> None:
        if signals:
            self._is_ready = self.signals.test(self._opener.current)

    def open(self, signals: bool) -> None:
        current = self._opener.current
        if signals:
            self.signals.open(current, self._is_ready)
            self._is_ready = False
        if self.participant.is_split:
            self._newest = current.index
            self._opener.state.advance()

    def close(self, signals: bool) -> None:
        walk = self._walks[Action.CLOSE]
        if signals:
            self.signals.close(walk.current)
        walk.state.advance()

    def pass_over(self, count: Any) -> None:
        """Move on by so many stages, which other tasks use."""
        for walk in self._walks.values():
            walk.pass_over(count)

    def drain(self) -> None:
        """Wait until every stage is released."""
        walk = self._opener
        for _ in range(walk.state.stages):
            self.signals.wait_until_free(walk.current)
            walk.state.advance()

    @property
    def _opener(self) -> _Walk:
        return self._walks.get(Action.OPEN) or self._walks[Action.CLOSE]
