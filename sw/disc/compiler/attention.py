"""Attention: for each head and block of keys, all queries pass in tiles.

Between blocks, each query's softmax state and unnormalised sums wait in memory. A mask needs the
row's final total, so recording spills the scores, and thresholds one head's during the next.
"""

from dataclasses import dataclass

from disc.compiler.assembler import Span, Value, even_size
from disc.compiler.emitter import Emitter, Rows, Tokens, one_row
from disc.compiler.keys import KeyPlacement
from disc.compiler.layout import AttentionSpace
from disc.compiler.memory import Matrix
from disc.isa import instructions as isa
from disc.isa.buffers import MAX_TILE_COLUMNS, Buffer
from disc.numbers.formats import KEY_BLOCK, LOG_THRESHOLD_BITS, ceil_div, round_up


@dataclass(frozen=True)
class AttentionLayer:
    query: Matrix
    key: Matrix
    value: Matrix
    result: Matrix
    space: AttentionSpace
    heads: int
    shift: int
    masked: bool
    log_threshold: int | None
    """Given if masks are to be recorded."""


def emit_attention(code: Emitter, layer: AttentionLayer, tokens: Tokens) -> None:
    code.reading(layer.query, layer.key, layer.value)
    for head in code.count(0, layer.heads):
        for keys in code.spans(layer.key.rows, KEY_BLOCK, ends=True):
            _Block(code, layer, head, keys).emit(tokens)
    if layer.log_threshold is not None:
        code.emit(isa.BARRIER)
        for keys in code.spans(layer.key.rows, KEY_BLOCK):
            block = _Block(code, layer, layer.heads - 1, keys)
            for rows in code.row_tiles(tokens, block.tile_rows):
                block.build_masks(rows, layer.heads - 1)


class _Block:
    """One head against one block of keys."""

    def __init__(self, code: Emitter, layer: AttentionLayer, head: Value, keys: Span) -> None:
        self._code, self._layer, self._head, self._keys = code, layer, head, keys
        self._recording = layer.log_threshold is not None
        self._placement = placement = KeyPlacement(code.config, keys.size)
        self._head_width = layer.query.width // layer.heads
        self._scores = Span(0, placement.span)
        self._first_score_row = keys.start // KEY_BLOCK * layer.query.rows

        geometry = code.geometry
        operand_words = geometry.shape(Buffer.OPERANDS).words
        most_columns = min(geometry.tile, MAX_TILE_COLUMNS)
        chunks = min(geometry.bank_words // placement.slots, operand_words, most_columns // geometry.width)
        self._part_width = even_size(self._head_width, chunks * geometry.width, geometry.width)
        self._keys_stay = self._head_width <= self._part_width
        self.tile_rows = min(
            geometry.tile_rows,
            geometry.tile // max(placement.span, round_up(self._part_width, geometry.result_width)),
            operand_words // (self._part_width // geometry.width),
        )

    def emit(self, tokens: Tokens) -> None:
        code, layer = self._code, self._layer
        code.load(isa.LOAD_KEYS, layer.space.occupied[self._keys.size], one_row(0))
        if self._keys_stay:
            for matrix in (layer.key, layer.value):
                self._load_banks(matrix, Span(0, self._head_width))
        for rows in code.row_tiles(tokens, self.tile_rows):
            self._score(rows)
            if self._recording or not self._keys.first:
                with code.unless_below(0, rows.start):
                    code.emit(isa.BARRIER)
            if self._recording:
                with code.unless_below(self._head, 1):
                    self.build_masks(rows, self._head - 1)
                code.vector(
                    isa.COPY, rows, self._scores, from_results=1, pitch=self._pitch(self._scores.size)
                )
                code.store(self._spilled, rows.packed, self._scores, self._first_score_row)
            for part in code.spans(self._head_width, self._part_width, ends=True):
                self._mix(rows, part)

    def build_masks(self, rows: Rows, head: Value) -> None:
        code, space = self._code, self._layer.space
        code.load(isa.LOAD_SOURCE, self._spilled, rows.packed, self._scores, self._first_score_row)
        code.load(isa.LOAD_ADDEND, space.states, rows.packed, first_row=head * self._layer.query.rows)
        code.vector(isa.THRESHOLD, rows, self._scores)
        code.store(self._masks, rows, self._scores, self._first_mask_row(head))

    def _score(self, rows: Rows) -> None:
        code, layer = self._code, self._layer
        if layer.masked:
            code.load(isa.LOAD_MASKS, self._masks, rows, self._scores, self._first_mask_row(self._head))
        for part in code.spans(self._head_width, self._part_width, ends=True):
            code.load(isa.LOAD_OPERANDS, layer.query, rows, self._in_head(part))
            if not self._keys_stay:
                self._load_banks(layer.key, part)
            export = self._recording and part.last
            self._multiply(
                isa.SCORE, rows, part, age=self._keys_stay, first=part.first, last=part.last, export=export
            )

    def _mix(self, rows: Rows, part: Span) -> None:
        code, layer, keys = self._code, self._layer, self._keys
        if not self._keys_stay:
            self._load_banks(layer.value, part)
        pitch = self._pitch(round_up(part.size, code.geometry.width))
        self._multiply(isa.MIX, rows, part, pitch=pitch)
        if part.first:
            self._weigh(rows)
        if not keys.first:
            code.load(isa.LOAD_ADDEND, layer.space.partial, rows.packed, part)
        code.vector(isa.MERGE, rows, part, pitch=pitch, first=keys.first, last=keys.last)
        if keys.last:
            code.store(layer.result, rows, self._in_head(part))
        else:
            code.store(layer.space.partial, rows.packed, part)

    def _weigh(self, rows: Rows) -> None:
        code, layer = self._code, self._layer
        first_row = self._head * layer.query.rows
        if not self._keys.first:
            code.load(isa.LOAD_ADDEND, layer.space.states, rows.packed, first_row=first_row)
        log_threshold = (layer.log_threshold or 0) % 2**LOG_THRESHOLD_BITS
        code.queue(isa.WEIGH, rows.count, first=self._keys.first, log_threshold=log_threshold)
        if self._recording or not self._keys.last:
            code.store(layer.space.states, rows.packed, first_row=first_row)

    def _multiply(self, instruction: isa.Instruction, rows: Rows, part: Span, **fields: int) -> None:
        chunks, layer = ceil_div(part.size, self._code.geometry.width), self._layer
        slots = self._placement.slots
        self._code.queue(
            instruction,
            rows.count,
            chunks=chunks,
            slots=slots,
            masked=layer.masked,
            shift=layer.shift,
            **fields,
        )

    def _load_banks(self, matrix: Matrix, part: Span) -> None:
        rows = Rows(self._keys.start, self._keys.size)
        self._code.load(isa.LOAD_HASHED, matrix, rows, self._in_head(part), **self._placement.load_fields)

    def _in_head(self, part: Span) -> Span:
        return Span(self._head * self._head_width + part.start, part.size)

    def _pitch(self, columns: int) -> int:
        return ceil_div(columns, self._code.geometry.result_width)

    def _first_mask_row(self, head: Value) -> Value:
        return head * (self._masks.rows // self._layer.heads) + self._first_score_row

    @property
    def _spilled(self) -> Matrix:
        assert self._layer.space.scores
        return self._layer.space.scores

    @property
    def _masks(self) -> Matrix:
        assert self._layer.space.masks
        return self._layer.space.masks
