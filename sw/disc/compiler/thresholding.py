"""ST's two kinds of attention: one records masks, and one computes only the pairs in them."""

from disc.compiler.assembler import Span, Value
from disc.compiler.attention import AttentionLayer, FullAttention
from disc.compiler.emitter import Emitter, Rows
from disc.compiler.ordering import Tokens
from disc.isa import instructions as isa
from disc.numbers.formats import KEY_BLOCK, LOG_THRESHOLD_BITS


class _WithMasks(FullAttention):
    def __init__(self, code: Emitter, layer: AttentionLayer) -> None:
        super().__init__(code, layer)
        assert layer.space.masks and layer.space.scores
        self._masks, self._spilled = layer.space.masks, layer.space.scores

    @property
    def _scores(self) -> Span:
        return Span(0, self._placement.span)

    @property
    def _first_score_row(self) -> Value:
        return self._keys.start // KEY_BLOCK * self._layer.query.rows

    def _first_mask_row(self, head: Value) -> Value:
        return head * (self._masks.rows // self._layer.heads) + self._first_score_row


class MaskedAttention(_WithMasks):
    _MASKED = True

    def emit(self, tokens: Tokens) -> None:
        super().emit(Tokens(tokens.count, tokens.listed or self._layer.space.order))

    def _score_tile(self, rows: Rows) -> None:
        self._code.load(isa.LOAD_MASKS, self._masks, rows, self._scores, self._first_mask_row(self._head))
        super()._score_tile(rows)


class RecordingAttention(_WithMasks):
    """A mask needs the row's final total, so scores are spilled, and thresholded during the next head."""

    _MERGES_LATE = False

    def __init__(self, code: Emitter, layer: AttentionLayer, log_threshold: int) -> None:
        super().__init__(code, layer)
        self._log_threshold = log_threshold % 2**LOG_THRESHOLD_BITS

    def emit(self, tokens: Tokens) -> None:
        super().emit(tokens)
        code, layer = self._code, self._layer
        code.reading(self._spilled, layer.space.states, tokens=tokens, rows=code.geometry.tile_rows)
        for keys in code.spans(layer.key.rows, KEY_BLOCK):
            self._enter(keys)
            for rows in code.row_tiles(tokens, self._tiling.rows):
                self._build_masks(rows, layer.heads - 1)

    def _tile(self, rows: Rows) -> None:
        code = self._code
        self._score(isa.SCORE, rows, export=True)
        self._await_last_block(rows)
        with code.unless_below(self._head, 1):
            self._build_masks(rows, self._head - 1)
        code.vector(isa.COPY, rows, self._scores, from_results=1, pitch=self._pitch(self._scores.size))
        code.store(self._spilled, rows.packed, self._scores, self._first_score_row)
        self._mix(isa.MIX, rows)

    def _weigh(self, rows: Rows, keep: bool = True, **fields: int) -> None:
        super()._weigh(rows, keep, log_threshold=self._log_threshold, **fields)

    def _build_masks(self, rows: Rows, head: Value) -> None:
        code, layer = self._code, self._layer
        code.load(isa.LOAD_SOURCE, self._spilled, rows.packed, self._scores, self._first_score_row)
        code.load(isa.LOAD_ADDEND, layer.space.states, rows.packed, first_row=head * layer.query.rows)
        code.vector(isa.THRESHOLD, rows, self._scores)
        code.store(self._masks, rows, self._scores, self._first_mask_row(head))
