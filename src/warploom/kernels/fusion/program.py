"""An epilogue as plain data, which is equal for epilogues that compute alike."""

from __future__ import annotations

from typing import NamedTuple

ACCUM = "accum"  # The input that is the GEMM's own product.
RESULT = "D"  # The output that the GEMM stores.
#: The elementwise function that each reduction repeats.
PAIRWISE = {"sum": "add", "max": "maximum", "min": "minimum", "logsumexp": "logaddexp"}
RELATIONS = ("lt", "le", "gt", "ge", "eq", "ne")
ROW, COLUMN = "row", "column"  # The names of the indices.


class Node(NamedTuple):
    """One value: a function of earlier nodes, which `operands` gives by position, or a leaf.

    An "input" has a `name`, and `half` is 0 or 1 if it is one half of that input's columns.
    An "index" is named `ROW` or `COLUMN`, and has a half as an input does.
    A "constant" has its `float.hex` as its name. "total" is the result of an output's reduction.
    `dtype` is the type that a node converts its operands to, and computes in.
    """

    function: str
    operands: tuple[int, ...] = ()
    name: str = ""
    half: int | None = None
    dtype: str = "Float32"


class Reduction(NamedTuple):
    """One of the `PAIRWISE` functions of a node's values, over the modes that are not kept.

    In a grouped GEMM the batch is the group.
    """

    function: str
    node: int
    keeps_rows: bool = False
    keeps_columns: bool = False
    keeps_batch: bool = False


class Output(NamedTuple):
    """Stores a node in the tensor `name`, or in one `half` of its columns.

    With a `reduction`, the node is a function of its total, of constants and of scalars.
    """

    name: str
    node: int
    half: int | None = None
    reduction: Reduction | None = None


class Program(NamedTuple):
    """Nodes, each after its operands, and what is stored of them."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]

    @property
    def is_gated(self) -> bool:
        """Whether it takes the product in halves, so that the result has half of its columns."""
        return any(node.name == ACCUM and node.half is not None for node in self.nodes)

    @property
    def has_result(self) -> bool:
        """Whether `D` is among its outputs."""
        return any(output.name == RESULT for output in self.outputs)

    @property
    def reads_accumulator(self) -> bool:
        """Whether `accum` is among its inputs."""
        return any(node.name == ACCUM for node in self.nodes)

    @property
    def depends_on_place(self) -> bool:
        """Whether it reads indices, so that a part of the result can't be computed by itself."""
        return any(node.function == "index" for node in self.nodes)

    @property
    def reduces(self) -> bool:
        """Whether any output is a reduction."""
        return any(output.reduction for output in self.outputs)

    @property
    def is_elementwise(self) -> bool:
        """Whether each output needs only the inputs at its own place."""
        halves = [node.half for node in self.nodes] + [output.half for output in self.outputs]
        return not self.reduces and all(half is None for half in halves)
