"""From operators to instructions: what each reads and writes, and which emitter makes its code."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from disc.compiler import rowwise
from disc.compiler.attention import AttentionLayer, FullAttention
from disc.compiler.emitter import Emitter
from disc.compiler.fusion import fuse, host_refills
from disc.compiler.layout import Layout
from disc.compiler.linear import LinearLayer, emit_linear
from disc.compiler.memory import Matrix
from disc.compiler.ordering import Tokens
from disc.compiler.reuse import StaticAttention
from disc.compiler.thresholding import MaskedAttention, RecordingAttention
from disc.config import Config
from disc.errors import UserError
from disc.isa import instructions as isa
from disc.numbers.formats import log_threshold
from disc.operators import (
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


def result_matrix(quantised: QuantisedGraph, layout: Layout, step: Step, name: str) -> Matrix:
    """Where a result is after a step. A refill is its cache, or without one, its source."""
    if name in layout.tensors:
        return layout.tensors[name]
    if step.tokens != "all":
        return layout.caches[name]
    refill = next(operator for operator in quantised.graph.body if operator.name == name)
    return layout.tensors[refill.sources[0]]


class Translator:
    """For one kind of step."""

    def __init__(
        self, quantised: QuantisedGraph, config: Config, layout: Layout, step: Step, keep: bool
    ) -> None:
        self._quantised, self._layout, self._step, self._keep = quantised, layout, step, keep
        self._code = Emitter(config, layout.cores)
        self._fused = fuse(quantised.graph)
        self._hosted = host_refills(quantised, self._fused)
        self._computed: Tokens | None = None
        self._reused: Tokens | None = None
        self._modulation: rowwise.Modulation | None = None
        self._recording: RecordingAttention | None = None

    def translate(self, operators: Sequence[Operator]) -> NDArray[np.uint8]:
        code = self._code
        absorbed = {each for fused in self._fused.values() for each in (fused.refill, fused.add)}
        with code.variable() as self._computed_count, code.variable() as self._reused_count:
            for operator, following in zip_longest(operators, operators[1:]):
                if operator not in absorbed:
                    reads = isinstance(following, Linear) and following.source == operator.name
                    alike = reads and following.skips_reused == operator.skips_reused
                    code.next_phase()
                    self._emit(operator, following if alike and code.cores == 1 else None)
        code.next_phase()
        code.emit(isa.HALT)
        return code.assemble()

    def _emit(self, operator: Operator, reader: Operator | None) -> None:
        """`reader` is a linear layer that follows on the same tokens, and so can take over some work."""
        code, layout, name = self._code, self._layout, operator.name
        sources = [self._matrix(source) for source in operator.sources]
        tokens = self._tokens(operator.skips_reused, sources[0])
        match operator:
            case Linear():
                self._linear(operator, tokens)
            case Attention():
                attention = self._attention(operator)
                attention.emit(tokens)
                if isinstance(attention, RecordingAttention) and code.cores == 1:
                    if reader:
                        self._recording = attention
                    else:
                        attention.finish(tokens)
            case NormModulate() | Quantise():
                norm = self._quantised.norms.get(name)
                modulation = rowwise.Modulation(
                    sources[0], layout.columns[name], layout.tensors[name], norm, self._limit(name)
                )
                if reader and reader.name not in layout.carried and reader.name not in self._fused:
                    self._modulation = modulation
                else:
                    for own in code.shares(tokens):
                        modulation.emit(code, own)
            case GatedAdd():
                for own in code.shares(tokens):
                    rowwise.emit_addition(code, self._addition(operator), sources[1], own)
            case Refill():
                if self._step.tokens != "all":
                    rowwise.emit_copy(code, sources[0], layout.caches[name], self._tokens(True, sources[0]))
            case Forecast():
                assert layout.history
                fresh = None if self._step.forecast else sources[0]
                rowwise.emit_forecast(code, fresh, layout.history, layout.columns[name], layout.tensors[name])
            case SelectTokens():
                self._select(sources[0])
            case _:
                raise UserError(f"the compiler has no operator {type(operator).__name__} ({name})")

    def _matrix(self, name: str) -> Matrix:
        return result_matrix(self._quantised, self._layout, self._step, name)

    def _tokens(self, skips_reused: bool, source: Matrix) -> Tokens:
        return self._computed if skips_reused and self._computed else Tokens(source.rows)

    def _select(self, source: Matrix) -> None:
        if (selection := self._layout.selection) is None:
            return
        if self._step.tokens == "reuse":
            computed, reused = self._computed_count, self._reused_count
            rowwise.emit_selection(
                self._code, source, selection, self._step.token_threshold, computed, reused
            )
            self._computed, self._reused = (
                Tokens(computed, selection.computed),
                Tokens(reused, selection.reused),
            )
        rowwise.emit_copy(self._code, source, selection.previous, Tokens(source.rows))

    def _addition(self, operator: GatedAdd) -> rowwise.Addition:
        gate, result = self._layout.columns.get(operator.name), self._layout.tensors[operator.name]
        return rowwise.Addition(self._matrix(operator.residual), gate, result)

    def _linear(self, operator: Linear, tokens: Tokens) -> None:
        layout, name = self._layout, operator.name
        fused, hosted = self._fused.get(name), self._hosted.get(name)
        cache = (
            layout.caches[fused.refill.name]
            if fused and fused.refill and self._step.tokens != "all"
            else None
        )
        own = layout.tensors[name] if self._keep or fused is None else None
        refilling = None
        if hosted and hosted.refill and self._reused:
            refilling = rowwise.Refilling(
                self._addition(hosted.add), layout.caches[hosted.refill.name], self._reused
            )
        layer = LinearLayer(
            source=self._matrix(operator.source),
            weight=layout.weights[name],
            columns=layout.columns[name],
            gelu=operator.gelu is not None,
            limit=self._quantised.encodings[name].limit,
            results=tuple(matrix for matrix in (own, cache) if matrix),
            modulation=self._modulation,
            addition=fused and self._addition(fused.add),
            refilling=refilling,
            recording=self._recording,
            carried=layout.carried.get(name),
        )
        emit_linear(self._code, layer, tokens)
        self._modulation = self._recording = None

    def _attention(self, operator: Attention) -> FullAttention:
        code, name = self._code, operator.name
        query, key, value = (self._matrix(source) for source in operator.sources)
        layer = AttentionLayer(
            query=query,
            key=key,
            value=value,
            result=self._layout.tensors[name],
            space=self._layout.attention[name],
            heads=operator.heads,
            shift=self._quantised.score_shifts[name],
            limit=self._limit(name),
            octaves=self._quantised.attention_gains.get(name, 0),
        )
        match mode := self._step.attention if operator.maskable else "full":
            case "full":
                return FullAttention(code, layer)
            case "record":
                return RecordingAttention(code, layer, log_threshold(self._step.mask_threshold / key.rows))
            case "masked":
                return MaskedAttention(code, layer)
            case "static" | "store" | "replay":
                return StaticAttention(code, layer, mode)

    def _limit(self, name: str) -> int:
        limit = self._quantised.encodings[name].limit
        assert limit is not None
        return limit
