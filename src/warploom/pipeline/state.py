"""The pipeline state: a stage, and the phase to wait for there."""

from __future__ import annotations

import copy
from enum import Enum, auto
from typing import Self

from ..cute.integers import bounded
from ..frontend.numeric import Int32, Scalar, is_dynamic, select
from ..frontend.user_op import public_op


class PipelineUserType(Enum):
    """Which end of a pipeline a state belongs to. One that is both starts as a producer."""

    Producer = auto()
    Consumer = auto()
    ProducerConsumer = auto()


class PipelineState:
    """A producer's or consumer's position in a pipeline, from `make_pipeline_state`.

    It has the `index` of a stage, the `phase` to wait for there, and a `count` of its advances. A
    state of 0 stages just carries an index and a phase.
    """

    __slots__ = ("_parity", "_position", "_runs_freely", "count", "stages")

    def __init__(self, stages: Scalar, count: Scalar, index: Scalar, phase: Scalar) -> None:
        static = not is_dynamic(stages)
        if static and stages < 0:
            raise ValueError(f"a pipeline can't have {stages} stages")
        self.stages = int(stages) if static else Int32(stages)
        self.count = Int32(count)
        # With a power of two of stages, `_position` runs on freely: its low bits are the index
        # and the next bit is the phase, so an advance is one addition.
        self._runs_freely = static and int(stages).bit_count() == 1
        self._move_to(index, phase)

    @property
    def index(self) -> Int32:
        """The stage, from 0 to `stages - 1`."""
        if self._runs_freely:
            return Int32(self._position % self.stages)
        last = Int32(self.stages).ir.high - 1
        return self._position if last < 0 else bounded(self._position, 0, last)

    @index.setter
    def index(self, index: Scalar) -> None:
        self._move_to(index, self.phase)

    @property
    def phase(self) -> Int32:
        """The parity, 0 or 1, of the mbarrier phase to wait for at this stage."""
        if self._runs_freely:
            return Int32(self._position // self.stages & 1)
        return self._parity

    @phase.setter
    def phase(self, phase: Scalar) -> None:
        self._move_to(self.index, phase)

    @public_op
    def advance(self) -> None:
        """Move to the next stage, and flip the phase on wrapping round to stage 0."""
        self.count += 1
        self._position += 1
        if not self._runs_freely:
            self._wrap(self._position == self.stages, 0)

    @public_op
    def reverse(self) -> None:
        """Undo one `advance`."""
        self.count -= 1
        self._position -= 1
        if not self._runs_freely:
            self._wrap(self._position < 0, self.stages - 1)

    @public_op
    def reset_count(self) -> None:
        """Count from zero again, staying at the same stage and phase."""
        self.count = Int32(0)

    def clone(self) -> Self:
        """Return an independent copy of the state."""
        return copy.copy(self)

    def _move_to(self, index: Scalar, phase: Scalar) -> None:
        if self._runs_freely:
            self._position = Int32(index + phase * self.stages)
        else:
            self._position, self._parity = Int32(index), Int32(phase)

    def _wrap(self, wraps: Scalar, index: Scalar) -> None:
        self._position = select(wraps, index, self._position)
        self._parity ^= Int32(wraps)


@public_op
def make_pipeline_state(type: PipelineUserType, stages: Scalar) -> PipelineState:
    """Return the initial state of a producer or a consumer, for a pipeline of `stages` stages.

    A consumer starts with phase 0. A producer starts with phase 1, so that it acquires each stage
    once without waiting.
    """
    if not isinstance(type, PipelineUserType):
        raise TypeError(f"`type` must be a PipelineUserType, not {type!r}")
    return PipelineState(stages, 0, 0, int(type is not PipelineUserType.Consumer))
