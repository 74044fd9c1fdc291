"""An attention problem as plain data.

Q and the result are (batch, length, heads, size). K and V have a length of their own, and a number
of heads that divides Q's: query head `h` reads their head `h // (heads // kv_heads)`. Packed
sequences have no batch mode, and lie one after another along the length.

The log-sum-exp is FP32 of shape (batch, heads, length), or (heads, length) if packed. It is the
natural logarithm of the sum of `exp(scale * q . k)` over the keys that a query sees, and so is
-inf if it sees none. It may have a first mode more, for its residual (`log_sum_exp.py`).
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Numeric

from ..fusion.program import Program

HEAD_SIZES = (64, 96, 128, 192, 256)
#: The modes of the scores, and the inputs through which a function learns a score's position.
INDICES = ("batch", "head", "query", "key")
_MAX_CAP = 1024


class Window(NamedTuple):
    """How many keys a query sees before and after its own position. None is all of them.

    The ends are aligned: query `i` has the position of key `i + keys - queries`. So causal
    attention is `Window(None, 0)`.
    """

    left: int | None = None
    right: int | None = None


class FunctionOperand(NamedTuple):
    """A tensor that varies along some `modes` of the scores; without a `dtype`, a float.

    If it `has_aligned_pairs`, each even key and the next can be read at once.
    """

    name: str
    dtype: type[Numeric] | None = None
    modes: tuple[str, ...] = ()
    has_adjacent_keys: bool = False
    has_aligned_pairs: bool = False


def split_cap(program: Program) -> tuple[int, float | None]:
    """Return the node of a soft cap's tanh and its factor, or else the output's node and None."""
    output = program.outputs[0].node
    factors = program.nodes[output].operands if program.nodes[output].function == "mul" else ()
    for bounded, cap in zip(factors, factors[::-1]):
        if (program.nodes[bounded].function, program.nodes[cap].function) == ("tanh", "constant"):
            factor = float.fromhex(program.nodes[cap].name)
            if 1 <= factor <= _MAX_CAP:
                return bounded, factor
    return output, None


class Functions(NamedTuple):
    """Programs of the `INDICES` and the `operands`, each with one output.

    `score` replaces the scaled score, which is its `accum`. Where `mask` is 0, a key is hidden.
    """

    score: Program | None = None
    mask: Program | None = None
    operands: tuple[FunctionOperand, ...] = ()

    @property
    def needs_residual(self) -> bool:
        """Whether scores may be so huge that the backward pass needs the log-sum-exp's residual."""
        return self.score is not None and split_cap(self.score)[1] is None

    @property
    def mask_modes(self) -> set[str]:
        """The `INDICES` on which the mask depends."""
        names = {node.name for node in self.mask.nodes} if self.mask else set()
        return set().union(*map(self.modes_of, names))

    def modes_of(self, name: str) -> set[str]:
        """Return the `INDICES` along which an input varies."""
        modes = [operand.modes for operand in self.operands if operand.name == name]
        return {name}.intersection(INDICES).union(*modes)

    def holds_integers(self, name: str) -> bool:
        """Return whether an input is an index, or a tensor of integers or Booleans."""
        types = [operand.dtype for operand in self.operands if operand.name == name]
        return all(dtype is not None and not dtype.is_float for dtype in types)


class AttentionKind(NamedTuple):
    """What is compiled into a kernel. A cache without pages has a `page_size` of 0."""

    dtype: type[Numeric]
    head_size: int
    window: Window = Window()
    is_packed: bool = False
    functions: Functions = Functions()
    is_cached: bool = False
    page_size: int = 0


class AttentionProblem(NamedTuple):
    """The sizes of a call. The lengths of packed sequences are those of all `batch` together."""

    kind: AttentionKind
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    max_sms: int | None = None

    @property
    def m(self) -> int:
        """The rows of scores in a head."""
        return self.queries
