"""Shuffles, votes, elections, matches and reductions, in whole warps and in teams of lanes."""

import operator
from functools import reduce

import numpy as np
import pytest
from isa.agreement import LANES, Case, check, uniform

from warploom.ir import F32, S32, U32, U64
from warploom.isa.collective import ActiveMask, Elect, Match, Shuffle, Vote, WarpReduce

LANE = np.arange(LANES) % 32
MASKS = {"whole": 0xFFFFFFFF, "teams": np.where(LANE % 4 == 1, 0x22222222, 0xDDDDDDDD)}


def _in_teams(instruction, expect, *operands):
    """`expect` gets a lane, and a dict of the first operand of each lane in its team."""

    def warp(*columns):
        teams = [[at for at in range(32) if mask >> at & 1] for mask in columns[-1]]
        return [
            expect(lane, {at: columns[0][at] for at in team}) for lane, team in enumerate(teams)
        ]

    return Case(instruction, warp, operands, whole_warp=True)


def _mask(lanes):
    return sum(1 << lane for lane in lanes)


def _same(lane, team):
    return _mask(at for at in team if team[at] == team[lane])


def _agreed(lane, team):
    return (_mask(team), True) if _same(lane, team) == _mask(team) else (0, False)


@pytest.mark.parametrize("members", MASKS)
def test_votes_matches_and_reductions(device, members):
    mask = MASKS[members]
    # Some warps agree throughout, and the others do not.
    few = uniform(0, 3) * (np.arange(LANES) >= 96) + (np.arange(LANES) < 32)
    votes = {
        "all": lambda _, team: all(team.values()),
        "any": lambda _, team: any(team.values()),
        "uni": lambda _, team: len(set(team.values())) == 1,
        "ballot": lambda _, team: _mask(at for at in team if team[at]),
    }
    cases = [_in_teams(Vote(mode), expect, few, mask) for mode, expect in votes.items()]
    cases.append(_in_teams(Elect(), lambda lane, team: (min(team), lane == min(team)), mask))
    for type in (U32, U64):
        values = few << type.bits - 4
        cases.append(_in_teams(Match("any", type), _same, values, mask))
        cases.append(_in_teams(Match("all", type), _agreed, values, mask))
    functions = {"add": operator.add, "min": min, "max": max, "and": operator.and_}
    for name, function in (functions | {"or": operator.or_, "xor": operator.xor}).items():
        cases += [
            _in_teams(
                WarpReduce(name, type), lambda _, t, f=function: reduce(f, t.values()), None, mask
            )
            for type in (S32, U32)
        ]
    cases.append(_in_teams(Shuffle("bfly"), lambda lane, team: team[lane ^ 4], None, 4, 31, mask))
    check(device, cases)


def _shuffle(mode, width, step, type=U32, has_predicate=True):
    """The expectation is that of CUDA's `__shfl_*_sync`, with its `width`."""

    def warp(values, steps, *_):
        for lane, by in enumerate(steps):
            by, first = by % 32, lane - lane % width
            source = {
                "idx": first + by % width,
                "up": lane - by,
                "down": lane + by,
                "bfly": lane ^ by,
            }[mode]
            inside = source < first + width and (source >= first or mode == "bfly")
            value = values[source if inside else lane]
            yield (value, inside) if has_predicate else value

    clamp = (32 - width) << 8 | (0 if mode == "up" else 31)
    operands = (None, step, clamp, 0xFFFFFFFF)
    return Case(Shuffle(mode, type, has_predicate), warp, operands, whole_warp=True)


def test_shuffles(device):
    cases = [Case(ActiveMask(), lambda: [0xFFFFFFFF] * 32, whole_warp=True)]
    for mode in ("idx", "up", "down", "bfly"):
        cases += [_shuffle(mode, width, by) for width in (4, 32) for by in (3, uniform(0, 40))]
        cases += [_shuffle(mode, 32, by, F32, False) for by in (0, 17)]
    check(device, cases)
