"""An epilogue as plain data, which is equal for epilogues that compute alike."""

from __future__ import annotations

from typing import Any, NamedTuple

ACCUM = "accum"  # The input that is the GEMM's accumulator.
RESULT = "D"  # The output that the GEMM stores.
#: The elementwise function that each reduction repeats.
PAIRWISE = {"sum": "add", "max": "maximum", "min": "minimum", "logsumexp": "logaddexp"}
RELATIONS = ("lt", "le", "gt", "ge", "eq", "ne")
ROW, COLUMN = "row", "column"  # The names of the indices.
#: The halves of a tensor's columns: the first and the second, or the even and the odd ones.
CHUNKS, ALTERNATING = (0, 1), (2, 3)
EVEN, ODD = ALTERNATING
BLOCK_COLUMNS = 128  # They share a scale of `block_quantize`.
#: For each type of FP8, the functions that give the values and the scales of `block_quantize`.
QUANTIZERS = {x: (f"values_in_{x}", f"scales_for_{x}") for x in ("float8_e4m3fn", "float8_e5m2")}
QUANTIZING = frozenset([function for pair in QUANTIZERS.values() for function in pair])


class Partner(NamedTuple):
    """Each column reads the one that RoPE pairs it with, `distance` after or before it."""

    distance: int

    def source(self, column: Any) -> Any:
        """Return the column that is read. It may be a number or an array of them."""
        distance = self.distance
        if distance.bit_count() == 1:
            return column ^ distance
        return column + distance - column // distance % 2 * (2 * distance)


class Table(NamedTuple):
    """An input of `period` columns is read over and over, each column `repeat` times in a row."""

    period: int
    repeat: int

    def source(self, column: Any) -> Any:
        """Return the column that is read. It may be a number or an array of them."""
        return column // self.repeat % self.period


class Node(NamedTuple):
    """One value: a function of earlier nodes, which `operands` gives by position, or a leaf.

    An "input" has a `name`, and is read at the result's columns, at a `half` of its own, or where
    `columns` says. An "index" is named `ROW` or `COLUMN`, and is read as an input is.
    A "constant" has its `float.hex` as its name. "total" is the result of an output's reduction.
    `dtype` is the type that a node converts its operands to, and computes in.
    """

    function: str
    operands: tuple[int, ...] = ()
    name: str = ""
    half: int | None = None
    dtype: str = "Float32"
    columns: Partner | Table | None = None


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


class Quantized(NamedTuple):
    """The names of the two outputs of one `block_quantize`, and of the type of the first."""

    values: str
    scales: str
    dtype: str


class Program(NamedTuple):
    """Nodes, each after its operands, and what is stored of them."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]

    @property
    def is_gated(self) -> bool:
        """Whether it takes `accum` in halves, so that the result has half of its columns."""
        return bool(self.accumulator_halves)

    @property
    def accumulator_halves(self) -> tuple[int, ...]:
        """The halves in which it takes `accum`: `CHUNKS`, `ALTERNATING` or none."""
        used = {node.half for node in self.nodes if node.name == ACCUM}
        return next((halves for halves in (CHUNKS, ALTERNATING) if used.intersection(halves)), ())

    @property
    def distant_partner(self) -> Partner | None:
        """Any columns of `accum` that it reads beside their own, but for their neighbours."""
        moved = [node.columns for node in self.nodes if node.name == ACCUM]
        return next((x for x in moved if isinstance(x, Partner) and x.distance > 1), None)

    @property
    def unreplaceable_inputs(self) -> set[str]:
        """The inputs that no output may replace, since other threads would write what one reads."""
        inputs = [node for node in self.nodes if node.function == "input"]
        written = {output.half in CHUNKS for output in self.outputs if output.half is not None}
        halved = {x.name for x in inputs if x.half is not None and written - {x.half in CHUNKS}}
        return halved | {node.name for node in inputs if node.columns}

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
    def reduces_rows(self) -> bool:
        """Whether any output combines values of different rows."""
        return any(x.reduction and not x.reduction.keeps_rows for x in self.outputs)

    @property
    def quantized(self) -> list[Quantized]:
        """The outputs that are block-scaled FP8. Their nodes give the values before any scale."""
        stored = {self.nodes[output.node][:2]: output.name for output in self.outputs}
        return [
            Quantized(name, stored[of_scales, operands], dtype)
            for (function, operands), name in stored.items()
            for dtype, (of_values, of_scales) in QUANTIZERS.items()
            if function == of_values
        ]

    @property
    def scale_outputs(self) -> set[str]:
        """The outputs that have a column for each block of the result's."""
        return {each.scales for each in self.quantized}

    @property
    def is_elementwise(self) -> bool:
        """Whether each output needs only the inputs at its own place."""
        halves = [node.half for node in self.nodes] + [output.half for output in self.outputs]
        is_moved = any(node.columns or node.function in QUANTIZING for node in self.nodes)
        return not (self.reduces or is_moved) and all(half is None for half in halves)
