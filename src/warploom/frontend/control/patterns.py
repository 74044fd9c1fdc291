"""The patterns of `match` statements, which may test run-time numbers at any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .branches import choose, truth
from .expressions import equal
from .inspection import is_, isinstance_, known, present
from .slots import MISSING

Bound = dict[str, Any]
# It says whether a subject matches, as a bool or a Boolean, and notes what its names capture.
Pattern = Callable[[Any, Bound], Any]

# For these, a positional pattern is matched against the subject itself.
_SELF_MATCHING = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


class Cases:
    """One execution of a `match` statement. `bound` has the captures of the latest case."""

    def fits(self, subject: Any, pattern: Pattern) -> Any:
        self.bound: Bound = {}
        return pattern(subject, self.bound)


def _each(patterns: Iterable[Pattern], subjects: Iterable[Any], bound: Bound) -> Any:
    result: Any = True
    for pattern, subject in zip(patterns, subjects):
        fits = pattern(subject, bound)
        if fits is False:
            return False
        if fits is not True:
            result = fits if result is True else result & fits
    return truth(result)


def value(expected: Any) -> Pattern:
    """`case 1` and `case Mode.FAST`."""
    return lambda subject, _: truth(equal(subject, expected))


def singleton(expected: bool | None) -> Pattern:
    """`case None`, `case True` and `case False`."""
    return lambda subject, _: is_(subject, expected)


def capture(name: str | None, inner: Pattern | None) -> Pattern:
    """`case name`, `case _` and `case inner as name`."""

    def fits(subject: Any, bound: Bound) -> Any:
        if name:
            bound[name] = subject
        return inner(subject, bound) if inner else True

    return fits


def either(first: Pattern, *others: Pattern) -> Pattern:
    """`case first | other`."""

    def fits(subject: Any, bound: Bound) -> Any:
        own: Bound = {}
        result = first(subject, own)
        if result is not True:
            theirs: Bound = {}
            rest = either(*others)(subject, theirs)
            if result is False:
                own, result = theirs, rest
            elif rest is not False:
                for name in own:
                    own[name] = _chosen(result, own[name], theirs[name])
                result = truth(result | rest)
        bound.update(own)
        return result

    return fits if others else first


def _chosen(condition: Any, a: Any, b: Any) -> Any:
    return choose(condition, lambda: a, lambda: b)


def sequence(star: int | None, *patterns: Pattern) -> Pattern:
    """`case [a, *rest, b]`, where `star` is the place of the starred pattern."""

    def fits(subject: Any, bound: Bound) -> Any:
        match known(subject):
            case [*items] if star is None:
                return len(items) == len(patterns) and _each(patterns, items, bound)
            case [*items] if star is not None and len(items) >= len(patterns) - 1:
                end = len(items) - (len(patterns) - 1 - star)
                return _each(patterns, [*items[:star], items[star:end], *items[end:]], bound)
        return False

    return fits


def mapping(keys: Sequence[Any], rest: str | None, *patterns: Pattern) -> Pattern:
    """`case {key: pattern, **rest}`."""

    def fits(subject: Any, bound: Bound) -> Any:
        match known(subject):
            case {}:
                items = [subject.get(key, MISSING) for key in keys]
                if any(item is MISSING for item in items):
                    return False
                if rest:
                    bound[rest] = {key: item for key, item in subject.items() if key not in keys}
                return _each(patterns, items, bound)
        return False

    return fits


def instance(cls: Any, names: Sequence[str], *patterns: Pattern) -> Pattern:
    """`case cls(pattern, name=pattern)`. The last patterns go with `names`."""

    def fits(subject: Any, bound: Bound) -> Any:
        if not isinstance(known(cls), type):
            raise TypeError(f"a class pattern needs a class, not {cls!r}")
        if not isinstance_(subject, cls):
            return False
        count, fields = len(patterns) - len(names), getattr(cls, "__match_args__", None)
        if fields is None:
            fields = (None,) if issubclass(cls, _SELF_MATCHING) else ()
        if count > len(fields):
            raise TypeError(f"{cls.__name__}() takes {len(fields)} patterns by position")
        parts = [
            subject if name is None else present(getattr(subject, name, MISSING))
            for name in (*fields[:count], *names)
        ]
        return not any(part is MISSING for part in parts) and _each(patterns, parts, bound)

    return fits
