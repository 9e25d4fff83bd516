"""Walk a graph on the host: which rows are computed, and the caches and masks between steps.

`float` and `golden` share this, and differ in their `Arithmetic`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from disc import limits, work
from disc.backend import Observer, Pass
from disc.numbers.formats import Floats, Integers, ceil_div
from disc.operators import PATCHES, Attention, Graph, Operator, Refill, SelectTokens, Step

Matrix = Any
"""A NumPy array or a PyTorch tensor, with a row for each token."""

PackedMask = NDArray[np.uint8]
"""Heads × queries × bytes. Key j is bit j % 8 of byte j // 8."""


def pack(mask: NDArray[np.bool_]) -> PackedMask:
    return np.packbits(mask, axis=-1, bitorder="little")


def unpack(mask: PackedMask, keys: int) -> NDArray[np.bool_]:
    return np.unpackbits(mask, axis=-1, count=keys, bitorder="little").view(np.bool_)


@dataclass(frozen=True)
class Result:
    values: Matrix
    saturations: int = 0
    recorded: PackedMask | None = None


class Arithmetic(Protocol):
    """A backend's numbers, and its operators on them."""

    def from_model(self, name: str, values: Floats) -> Matrix:
        """A copy of an input or a cache."""
        ...

    def to_model(self, name: str, values: Matrix) -> NDArray[np.floating]: ...

    def conditioning(self, vectors: Mapping[str, Floats]) -> Mapping[str, Matrix]: ...

    def moved(self, current: Matrix, previous: Matrix, threshold: float) -> NDArray[np.bool_]: ...

    def apply(
        self,
        operator: Operator,
        sources: Sequence[Matrix],
        conditioning: Mapping[str, Matrix],
        kept: PackedMask | None,
        mask_threshold: float | None,
    ) -> Result:
        """Any operator but SelectTokens and Refill. Attention records a mask if given a threshold."""
        ...


class Interpreter:
    """A `disc.backend.Branch`."""

    def __init__(
        self,
        graph: Graph,
        arithmetic: Arithmetic,
        tokens: int,
        inputs: Mapping[str, Floats],
        steps: set[Step],
        observer: Observer | None,
    ) -> None:
        limits.check(graph, tokens, inputs, steps)
        self._graph, self._arithmetic, self._tokens, self._observer = graph, arithmetic, tokens, observer
        self._order = limits.PassOrder(graph, tokens, steps)
        self._setup = graph.setup
        modes = {step.tokens for step in steps} | {step.attention for step in steps}
        self._constants = {name: arithmetic.from_model(name, rows) for name, rows in inputs.items()}
        self._previous: Matrix = None
        self._partial = {operator.name for operator in graph.body if operator.skips_reused}
        self._last_reader = {name: operator for operator in graph.body for name in operator.sources}
        # Caches and masks are written now, so that the next branch's memory check sees them.
        self._caches: dict[str, Matrix] = {}
        self._masks: dict[str, PackedMask] = {}
        widths, heights = work.widths(graph), work.heights(graph, tokens, inputs)
        for operator in graph.body:
            name = operator.name
            if isinstance(operator, Refill) and "renew" in modes:
                self._caches[name] = arithmetic.from_model(name, np.zeros((tokens, widths[name]), np.float32))
            if isinstance(operator, Attention) and operator.maskable and "record" in modes:
                shape = (operator.heads, heights[name], ceil_div(heights[operator.key], 8))
                self._masks[name] = np.full(shape, 0, np.uint8)

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        self._order.admit(patches, conditioning, step)
        vectors = self._arithmetic.conditioning(conditioning)
        saturations = pairs_kept = 0
        for operator in self._setup:
            saturations += self._run(operator, self._constants, vectors, Step(), None)[0]
        self._setup = ()

        tensors = self._constants | {PATCHES: self._arithmetic.from_model(PATCHES, patches)}
        computed = None  # all tokens
        for operator in self._graph.body:
            if isinstance(operator, SelectTokens):
                computed = self._select(tensors[operator.source], step)
                continue
            saturated, pairs = self._run(operator, tensors, vectors, step, computed)
            saturations += saturated
            pairs_kept += pairs
            for name in operator.sources:
                if self._last_reader[name] is operator:
                    tensors.pop(name, None)

        last = self._graph.body[-1].name
        output = self._arithmetic.to_model(last, tensors[last]).astype(np.float32)
        return Pass(output, self._tokens if computed is None else len(computed), pairs_kept, saturations)

    def close(self) -> None:
        for store in (self._constants, self._caches, self._masks):
            store.clear()

    def _select(self, current: Matrix, step: Step) -> Integers | None:
        previous, self._previous = self._previous, current
        if step.tokens != "reuse":
            return None
        return np.flatnonzero(self._arithmetic.moved(current, previous, step.token_threshold))

    def _run(
        self,
        operator: Operator,
        tensors: dict[str, Matrix],
        vectors: Mapping[str, Matrix],
        step: Step,
        computed: Integers | None,
    ) -> tuple[int, int]:
        """Add an operator's result to `tensors`. Returns its saturations and the pairs kept."""
        name = operator.name
        sources = [tensors[source] for source in operator.sources]
        rows = computed if computed is not None and operator.skips_reused else slice(None)
        # Keys and values keep all their rows.
        for index, source in enumerate(operator.sources[: 1 if isinstance(operator, Attention) else None]):
            if source not in self._partial:
                sources[index] = sources[index][rows]

        masks = self._masks.get(name)
        kept = masks[:, rows] if masks is not None and step.attention == "masked" else None
        if isinstance(operator, Refill):
            result = Result(self._refill(name, sources[0], step, computed))
        else:
            threshold = step.mask_threshold if masks is not None and step.attention == "record" else None
            result = self._arithmetic.apply(operator, sources, vectors, kept, threshold)
        if masks is not None and result.recorded is not None:
            masks[:, rows] = result.recorded

        tensors[name] = result.values
        if self._observer:
            tokens = np.arange(len(result.values)) if isinstance(rows, slice) else rows
            self._observer(name, self._arithmetic.to_model(name, result.values), tokens)
        return result.saturations, 0 if kept is None else int(np.bitwise_count(kept).sum())

    def _refill(self, name: str, fresh: Matrix, step: Step, computed: Integers | None) -> Matrix:
        if step.tokens == "all":
            return fresh
        self._caches[name][slice(None) if computed is None else computed] = fresh
        return self._caches[name]
