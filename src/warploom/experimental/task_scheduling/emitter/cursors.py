"""A task's run-time place in a ring."""

from __future__ import annotations

from typing import Any

from ....cute.integers import bounded
from ....frontend.numeric import Int32, Uint32
from ....pipeline import PipelineState
from ..model.participants import Lane, Seat
from ..model.steps import Action, Side
from .rings import Place, Signals


class _Walk:
    """A lane's stages are a ring of their own."""

    def __init__(self, stages: int, lane: Lane, side: Side, own_warp: Any) -> None:
        self._stride = lane.stride
        self._first = own_warp if lane.first is None else lane.first
        self.state = PipelineState(stages // lane.stride, 0, 0, int(side is Side.PRODUCER))

    @property
    def place(self) -> Place:
        return Place(self.state.index * self._stride + self._first, self.state.phase)

    def pass_over(self, count: Any) -> None:
        state = self.state
        laps, index = divmod(Uint32(state.index + count), state.stages)
        state.index, state.phase = Int32(index), state.phase ^ Int32(laps & 1)


class Cursor:
    """Carries out the steps of one `Seat`. Of a group's members, only one `signals`."""

    def __init__(self, seat: Seat, signals: Signals, stages: int, own_warp: Any) -> None:
        self.seat, self.signals, self.stages = seat, signals, stages
        lanes = seat.lanes
        moving = list(lanes) if seat.is_split else [Action.CLOSE]
        self._walks = {each: _Walk(stages, lanes[each], seat.side, own_warp) for each in moving}
        self._newest = self._opener.place.index
        self._is_ready: Any = False

    @property
    def stage(self) -> Any:
        """The stage that work uses."""
        if self.seat.is_split:
            return bounded(self._newest, 0, self.stages - 1)
        return self._opener.place.index

    def test(self, signals: bool) -> None:
        if signals:
            self._is_ready = self.signals.test(self._opener.place)

    def open(self, signals: bool) -> None:
        place = self._opener.place
        if signals:
            self.signals.open(place, self._is_ready)
            self._is_ready = False
        if self.seat.is_split:
            self._newest = place.index
            self._opener.state.advance()

    def close(self, signals: bool) -> None:
        walk = self._walks[Action.CLOSE]
        if signals:
            self.signals.close(walk.place)
        walk.state.advance()

    def pass_over(self, count: Any) -> None:
        """Move on by so many stages, which other tasks use."""
        for walk in self._walks.values():
            walk.pass_over(count)

    def drain(self) -> None:
        """Wait until every stage is released."""
        walk = self._opener
        for _ in range(walk.state.stages):
            self.signals.wait_until_free(walk.place)
            walk.state.advance()

    @property
    def _opener(self) -> _Walk:
        return self._walks.get(Action.OPEN) or self._walks[Action.CLOSE]
