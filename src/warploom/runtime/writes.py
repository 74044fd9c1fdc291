"""Finds which of a host function's addresses it may write through, in itself or its kernels.

Each value gets the set of parameters that it may be computed from, without regard to the order
of the ops. A store then writes whatever its address may come from.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from .. import ir
from ..hw.spaces import Space
from ..ir import Function, Op, Value
from ..isa.async_copy import CopyAsync, StoreAsync
from ..isa.atomic import Reduce
from ..isa.bulk_copy import BulkCopy, TensorLoad, TensorStore
from ..isa.host import Launch
from ..isa.inline.instruction import InlinePtx
from ..isa.inline.syntax import Line, parse
from ..isa.memory import Load, Store, ToGeneric
from ..isa.tensor_map import (
    EncodeTensorMap,
    PublishTensorMap,
    ReplaceInTensorMap,
    TensorMapAddress,
)
from .plan import launch_operands

# A set of origins is a mask. The parameters' bits follow these.
_SHARED = 1  # An address in shared memory.
_TENSOR_MAP = 2  # The address of a tensor map that is a parameter of the kernel.
_STORING_MAP = 4  # The same, unless its copies only load.
_FIRST_PARAMETER = 3
_MEMORY = "memory"  # The node for all that has been stored, and so might be loaded.
_NARROWEST_ADDRESS = 1 << 16  # A value with no more cases than this holds no part of an address.

_NAME = re.compile(r"[A-Za-z_$%][\w$]*")
_READS_ONLY = re.compile(
    r"(ldu?|prefetchu?|applypriority|createpolicy|fence|mbarrier|ldmatrix|stmatrix|tcgen05|wgmma"
    r"|clusterlaunchcontrol|wmma\.load|multimem\.ld_reduce|cp\.async\.mbarrier"
    r"|cp\.async\.bulk\.prefetch)\b"
)
_FIRST_SPACE = re.compile(r"\.(global|shared|local|param)\b")


class Writes(NamedTuple):
    """Positions among a function's parameters.

    `traced` reach the address of a store. `suspected` reach no access at all, in a function that
    stores through addresses which it finds in memory or is given as numbers.
    """

    traced: frozenset[int]
    suspected: frozenset[int]


def writes_of(function: Function) -> Writes:
    """Return the parameters whose memory a host function may write."""
    flow = _Flow()
    addresses = [at for at, value in enumerate(function.parameters) if value.type is ir.U64]
    for at in addresses:
        flow.origins[function.parameters[at]] = 1 << _FIRST_PARAMETER + at
    flow.add(function)
    flow.spread()

    written = accessed = 0
    is_wild = False
    for nodes, is_map in flow.stores:
        origins = flow.of(nodes)
        if is_map and not origins & _TENSOR_MAP:  # The map lies in memory, and may be any.
            origins = flow.origins[_MEMORY] & ~_SHARED
            is_wild |= not flow.makes_its_maps
        written |= origins
        is_wild |= not origins
    for node in flow.reads:
        accessed |= flow.origins[node]
    unused = ~(written | accessed) if is_wild else 0

    def positions(mask: int) -> frozenset[int]:
        return frozenset(at for at in addresses if mask >> _FIRST_PARAMETER + at & 1)

    return Writes(positions(written), positions(unused))


class _Flow:
    """A graph whose nodes are values, variables, register arrays and registers of inline PTX."""

    def __init__(self) -> None:
        self.origins: defaultdict[Hashable, int] = defaultdict(int)
        # What the address of each store is made from, and whether it is that of a tensor map.
        self.stores: list[tuple[Sequence[Hashable], bool]] = []
        self.reads: list[Hashable] = []
        # Whether the maps in memory are copies of parameters, and point only into parameters.
        self.makes_its_maps = False
        self._map_addresses: list[Sequence[Hashable]] = []  # What each new one is made from.
        self._copied: list[Hashable] = []  # The reads that would give a tensor map's own bytes.
        self._edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)

    def of(self, nodes: Iterable[Hashable]) -> int:
        mask = 0
        for node in nodes:
            mask |= self.origins[node]
        return mask

    def spread(self) -> None:
        loaded = self._edges.pop(_MEMORY, [])
        self._propagate()
        are_given = all(self.of(nodes) >> _FIRST_PARAMETER for nodes in self._map_addresses)
        self._link([_MEMORY], loaded)
        self._propagate()
        # A copy of a tensor map holds the address of its tensor.
        copies = [node for node in self._copied if self.origins[node] & _STORING_MAP]
        self._link(copies, [_MEMORY])
        self._propagate()
        self.makes_its_maps = are_given and bool(copies)

    def _propagate(self) -> None:
        origins = self.origins
        pending = [node for node, mask in origins.items() if mask]
        while pending:
            source = pending.pop()
            for target in self._edges.get(source, ()):
                new = origins[source] & ~origins[target]
                if target is _MEMORY:  # What is loaded may just as well be an index.
                    new &= ~(_SHARED | _TENSOR_MAP | _STORING_MAP)
                if new and not _is_narrow(target):
                    origins[target] |= new
                    pending.append(target)

    def _link(self, sources: Iterable[Hashable], targets: Sequence[Hashable]) -> None:
        for source in sources:
            self._edges[source] += targets

    def _store(self, space: Space, address: Value, data: Iterable[Value] = ()) -> None:
        self._link(data, [_MEMORY])
        if not space.is_shared:
            self.stores.append(([address], False))

    def _read(self, addresses: Sequence[Hashable], results: Sequence[Hashable] = ()) -> None:
        self.reads += addresses
        self._copied += addresses
        self._link([_MEMORY], results)

    def add(self, function: Function) -> None:
        for op in function.body.walk():
            self._add(op)

    def _add(self, op: Op) -> None:
        operands, results = op.operands, op.results
        match op.operation:
            case Launch(kernel):
                for argument, parameter in zip(launch_operands(operands)[2], kernel.parameters):
                    self._link([argument], [parameter])
                self.add(kernel)
            case ir.Assign(held) | ir.StoreRegister(held):
                self._link(operands[-1:], [held])
            case ir.Read(held) | ir.LoadRegister(held):
                self._link([held], results)
            case Load():
                self._read(operands[:1], results)
            case ReplaceInTensorMap(space, "global_address", only_loads=True):
                self._store(space, operands[0])
                self.reads.append(operands[1])
            case ReplaceInTensorMap(space, "global_address"):
                self._store(space, operands[0], operands[1:])
                self._map_addresses.append(operands[1:])
            case Store(space) | ReplaceInTensorMap(space):
                self._store(space, operands[0], operands[1:])
            case Reduce(space):
                self._store(space, operands[0], operands[1:])
                self._link([_MEMORY], results)
            case StoreAsync():
                self._link(operands[1:-1], [_MEMORY])
            case CopyAsync():
                self._read(operands[1:2])
            case BulkCopy(destination):
                self._store(destination, operands[0])
                self._read(operands[1:2])
            case PublishTensorMap():
                self._store(Space.GLOBAL, operands[0])
            case TensorLoad():
                self.reads.append(operands[1])
            case TensorStore():
                self.stores.append((operands[:1], True))
            case EncodeTensorMap():
                self._link(operands[:1], results)
            case TensorMapAddress(only_loads):
                self.origins[results[0]] |= _TENSOR_MAP | (0 if only_loads else _STORING_MAP)
                self._link(operands, results)
            case ToGeneric(space) if space.is_shared:
                self.origins[results[0]] |= _SHARED
            case InlinePtx() as assembly:
                self._add_inline(op, assembly)
            case operation if results:
                self._link(operands, results)
                self._link([used.array for used in operation.registers], results)

    def _add_inline(self, op: Op, assembly: InlinePtx) -> None:
        names = [f"%operand_{number}" for number in range(len(op.results) + len(op.operands))]
        for name, result in zip(names, op.results):
            self._link([(op, name)], [result])
        for name, operand in zip(names[len(op.results) :], op.operands):
            self._link([operand], [(op, name)])
        for line in parse(assembly.ptx(*names), {}):
            if isinstance(line, Line) and line.operands:
                self._add_statement(op, line)

    def _add_statement(self, op: Op, line: Line) -> None:
        def registers(texts: Iterable[str]) -> list[Hashable]:
            return [(op, name) for text in texts for name in _NAME.findall(text)]

        mnemonic, (first, *rest) = line.mnemonic, line.operands
        addresses = [text for text in line.operands if text.startswith("[")]
        data = registers(text for text in rest if text not in addresses)
        results = [] if first in addresses else registers([first])
        space = _FIRST_SPACE.search(mnemonic)  # That of the destination, if there are two.
        if mnemonic.startswith("call"):
            self.stores.append((registers(line.operands), False))
        elif mnemonic.startswith("cvta.shared"):
            self.origins.update(dict.fromkeys(results, _SHARED))
        elif not addresses:
            self._link(data, results)
        else:
            is_tensor_copy = ".tensor" in mnemonic
            if ".global_address" in mnemonic:
                self._map_addresses.append(data)
            if is_tensor_copy or not (results or mnemonic.startswith("cp.")):
                self.reads += registers(addresses)
            else:
                self._read(registers(addresses), results)
            if not _READS_ONLY.match(mnemonic):
                self._link(data, [_MEMORY])
                if space is None or space[1] == "global":
                    self.stores.append((registers(addresses[:1]), is_tensor_copy))


def _is_narrow(node: Hashable) -> bool:
    return isinstance(node, Value) and node.high - node.low < _NARROWEST_ADDRESS
