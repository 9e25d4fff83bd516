"""A place in memory for every tensor, constant, cache and mask of a graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from disc.compiler.fusion import opens_block
from disc.compiler.keys import KeyPlacement, scattered
from disc.compiler.memory import Kind, Matrix, Memory
from disc.compiler.squares import SquarePlanner, Squares
from disc.compiler.tiling import LinearTiling, column_groups, differences_pay, sums_fit
from disc.config import Config
from disc.isa.buffers import INDEX_BYTES, ROW_STATE_BYTES
from disc.isa.instructions import Traffic
from disc.numbers.formats import KEY_BLOCK, ceil_div, round_up
from disc.operators import (
    SAR_MODES,
    Attention,
    Forecast,
    GatedAdd,
    Linear,
    NormModulate,
    Operator,
    Quantise,
    Refill,
    SelectTokens,
    Step,
)
from disc.quantisation.parameters import QuantisedGraph


@dataclass(frozen=True)
class Selection:
    """CTR's state: the last step's patches, and this step's two lists of tokens."""

    previous: Matrix
    computed: Matrix
    reused: Matrix


@dataclass(frozen=True)
class History:
    """A forecast's last two values, and zeros to start its sum from."""

    newer: Matrix
    older: Matrix
    nothing: Matrix


@dataclass(frozen=True)
class Carried:
    """FMDQ's state for a layer: each token's last input, and its exact sums."""

    operands: Matrix
    sums: Matrix


@dataclass(frozen=True)
class AttentionSpace:
    occupied: dict[int, Matrix]
    """By the number of keys in a block, the mask of the places that hold one."""
    states: Matrix
    """A row for each head and query."""
    partial: Matrix
    """One head's sums over the blocks so far. For a team, every head's; so too for `scores`."""
    scores: Matrix | None
    """One head's scores, a row for each block and query, kept until the row's total is known."""
    masks: Matrix | None
    """A row for each head, block and query."""
    order: Matrix | None
    """Of the queries under masks. Neighbours have like masks, so in a tile they would load the same lanes."""
    squares: Squares | None


class Layout:
    """With `keep`, every result has a place of its own; otherwise one serves many in turn.

    A differential layer is `carried` only where that pays, unless `always_differential`.
    """

    def __init__(
        self,
        quantised: QuantisedGraph,
        config: Config,
        heights: Mapping[str, int],
        steps: Collection[Step],
        keep: bool,
        always_differential: bool,
        paired: bool,
    ) -> None:
        self.cores = config.cores // (1 + paired)
        """Of the team that runs the graph."""
        self.memory = Memory(config.bus_bytes, config.scratchpad_bytes // (1 + paired))
        self.tensors: dict[str, Matrix] = {}
        self.caches: dict[str, Matrix] = {}
        self.weights: dict[str, Matrix] = {}
        self.columns: dict[str, Matrix] = {}
        """An operator's reals for each column: scale and bias, then what else it needs."""
        self.carried: dict[str, Carried] = {}
        self.attention: dict[str, AttentionSpace] = {}
        self.selection: Selection | None = None
        self.history: History | None = None
        self._quantised, self._config, self._heights = quantised, config, heights
        self._caching = any(step.tokens != "all" for step in steps)
        self._modes = {step.attention for step in steps}
        self._always_differential = always_differential
        self._squares = SquarePlanner(self.memory, config)

        graph = quantised.graph
        for name in graph.inputs:
            self.tensors[name] = self.memory.for_host(*self._shape(name))
        for operator in graph.setup:
            self._place(operator, passing=False)
        passing = set() if keep else {operator.name for operator in graph.body[:-1]}
        # The compiler may run an operator together with the next two, so sources live that long.
        last_use = {name: index + 2 for index, op in enumerate(graph.body) for name in op.sources}
        for index, operator in enumerate(graph.body):
            # Additions for reused tokens may move up to the start of their block.
            block = takewhile(lambda later: not opens_block(later), graph.body[index + 1 :])
            early = [later for later in block if isinstance(later, GatedAdd)] if opens_block(operator) else []
            for each in (operator, *early):
                if each.name not in self.tensors:
                    self._place(each, passing=each.name in passing)
            for name in sorted(n for n in passing & self.tensors.keys() if last_use.get(n, 0) <= index):
                passing.remove(name)
                self.memory.release(self.tensors[name])
            if index >= 3 and (space := self.attention.get(graph.body[index - 3].name)):
                for scratch in filter(None, (space.states, space.partial, space.scores)):
                    self.memory.release(scratch)  # the next linear layer, and its addition, still used it

    def _shape(self, name: str) -> tuple[int, int, Kind]:
        encoding = self._quantised.encodings[name]
        return self._heights[name], encoding.width, Kind.REALS if encoding.limit is None else Kind.OPERANDS

    def _place(self, operator: Operator, passing: bool) -> None:
        memory, name = self.memory, operator.name
        if isinstance(operator, SelectTokens):
            if self._caching:
                rows, width, kind = self._shape(operator.source)
                lists = (memory.allocate(rows, INDEX_BYTES, Kind.BYTES, Traffic.MASKS) for _ in range(2))
                self.selection = Selection(memory.allocate(rows, width, kind, Traffic.CACHES), *lists)
            return
        rows, width, kind = self._shape(name)
        if not isinstance(operator, Refill):
            self.tensors[name] = memory.allocate(rows, width, kind, passing=passing)
        match operator:
            case Linear():
                linear = self._quantised.linears[name]
                self.weights[name] = memory.constant(self._interleaved(linear.weight), Kind.BYTES)
                if operator.differential:
                    self._carry(name, rows, linear.weight)
                extra = [] if linear.after_gelu is None else [linear.after_gelu]
                self.columns[name] = memory.constant(
                    np.stack([linear.scale, linear.bias, *extra]), Kind.REALS
                )
            case Quantise():
                self.columns[name] = memory.constant(self._quantised.modulation(name), Kind.REALS)
            case NormModulate():
                self.columns[name] = memory.for_host(2, width, Kind.REALS)
            case GatedAdd(gated=True):
                self.columns[name] = memory.for_host(1, width, Kind.REALS)
            case Forecast():
                self.columns[name] = memory.for_host(3, width, Kind.REALS)
                self.history = History(*(memory.zeros(rows, width, kind) for _ in range(3)))
            case Refill() if self._caching:
                self.caches[name] = memory.allocate(rows, width, kind, Traffic.CACHES)
            case Attention():
                self.attention[name] = self._attention_space(operator, rows, width // operator.heads)

    def _interleaved(self, weight: NDArray[np.int8]) -> NDArray[np.int8]:
        """Each batch of rows as one, a word of each in turn."""
        batch, width = self._config.geometry.weight_batch, self._config.width
        if not any(weight.strides):  # one value stands for all, as in the cycle model
            shape = len(weight) // batch, batch * round_up(weight.shape[1], width)
            return np.broadcast_to(weight[0, 0], shape)
        words = np.pad(weight, ((0, 0), (0, -weight.shape[1] % width))).reshape(
            len(weight) // batch, batch, -1, width
        )
        return words.swapaxes(1, 2).reshape(len(words), -1)

    def _carry(self, name: str, rows: int, weight: NDArray[np.int8]) -> None:
        config, (width, depth) = self._config, weight.shape
        groups = column_groups(config, self.cores, rows, width, depth, True)
        pays = self._always_differential or differences_pay(
            config, LinearTiling(config.geometry, width // groups, depth)
        )
        if pays and sums_fit(weight):
            sums = self.memory.zeros(rows, round_up(width, config.lanes), Kind.SUMS)
            self.carried[name] = Carried(self.memory.zeros(rows, depth, Kind.OPERANDS), sums)

    def _attention_space(self, operator: Attention, queries: int, head_width: int) -> AttentionSpace:
        memory, keys = self.memory, self._heights[operator.key]
        counts = sorted({min(keys, KEY_BLOCK), keys % KEY_BLOCK or KEY_BLOCK})
        occupied = {
            n: memory.constant(KeyPlacement(self._config, n, keys).occupied(), Kind.BITS, Traffic.MASKS)
            for n in counts
        }
        states = memory.allocate(operator.heads * queries, ROW_STATE_BYTES, Kind.BYTES, passing=True)
        at_once = operator.heads if self.cores > 1 else 1
        partial = memory.allocate(at_once * queries, head_width, Kind.REALS, passing=True)
        scores = masks = order = squares = None
        if operator.maskable and self._modes & set(SAR_MODES):
            assert operator.blocks is not None
            storing = bool(self._modes & {"store", "replay"})
            squares = self._squares.plan(operator.blocks, queries, keys, head_width, storing)
        if operator.maskable and self._modes & {"record", "masked"}:
            rows = ceil_div(keys, KEY_BLOCK) * queries
            scores = memory.allocate(at_once * rows, KEY_BLOCK, Kind.REALS, Traffic.MASKS, passing=True)
            masks = memory.allocate(operator.heads * rows, KEY_BLOCK, Kind.BITS, Traffic.MASKS)
            if queries > 2 * KEY_BLOCK:  # with fewer, the barriers that it takes cost more than it saves
                order = memory.constant(
                    scattered(queries).astype("<u4")[:, None].view(np.uint8), Kind.BYTES, Traffic.MASKS
                )
        return AttentionSpace(occupied, states, partial, scores, masks, order, squares)
