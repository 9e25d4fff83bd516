"""Linear layers, with what follows them while a tile is still on the chip."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from disc.compiler.assembler import Span, Value
from disc.compiler.emitter import Emitter, Rows, one_row
from disc.compiler.layout import Carried
from disc.compiler.memory import Matrix
from disc.compiler.ordering import Tokens
from disc.compiler.rowwise import Addition, Modulation, Refilling, emit_operand_copy
from disc.compiler.thresholding import RecordingAttention
from disc.compiler.tiling import LinearTiling, column_groups
from disc.isa import instructions as isa
from disc.numbers.formats import ceil_div, round_up

_FEWEST_WIDE_ROWS = 8  # to be modulated at once: each time, the factors and biases are read again


@dataclass(frozen=True)
class LinearLayer:
    source: Matrix
    weight: Matrix
    columns: Matrix
    """Scale, bias, and with `gelu` the factor after it."""
    gelu: bool
    limit: int | None
    results: tuple[Matrix, ...]
    """Each gets the result: the layer's tensor, its cache, both or neither."""
    modulation: Modulation | None
    """What makes `source`, if it runs a tile ahead of this layer."""
    addition: Addition | None
    refilling: Refilling | None
    recording: RecordingAttention | None
    """The attention before it, whose last masks it builds."""
    carried: Carried | None
    """Given if the layer runs on differences."""

    def piece(self, index: Value, width: int, reused: Sequence[Tokens]) -> "LinearLayer":
        """One of its groups of `width` columns. `reused` replaces the refilling's tokens."""
        weight, refilling, carried = self.weight, self.refilling, self.carried
        rows = weight.rows * width // self.columns.width
        return replace(
            self,
            weight=replace(weight, rows=rows, shift=index * (rows * weight.stride)),
            columns=self.columns.piece(index, width),
            results=tuple(each.piece(index, width) for each in self.results),
            addition=self.addition and self.addition.piece(index, width),
            refilling=refilling
            and Refilling(
                refilling.addition.piece(index, width), refilling.cache.piece(index, width), *reused
            ),
            carried=carried and replace(carried, sums=carried.sums.piece(index, width)),
        )


def emit_linear(code: Emitter, layer: LinearLayer, tokens: Tokens) -> None:
    """For each tile of rows and of columns, accumulate over the depth, then finish and store."""
    width, source, groups = layer.columns.width, layer.source, _groups(code, layer, tokens)
    reused = [layer.refilling.reused] if layer.refilling else []
    for group, (own, *own_reused) in code.parts(groups, tokens, *reused):
        _Linear(code, layer.piece(group, width // groups, own_reused)).emit(own)
    if layer.carried and code.cores > 1:  # other cores need the earlier operands until the layer's end
        for own in code.shares(tokens):
            for tile in code.row_tiles(own, code.geometry.sliced_rows):
                emit_operand_copy(code, source, layer.carried.operands, tile, Span(0, source.width))


def _groups(code: Emitter, layer: LinearLayer, tokens: Tokens) -> int:
    """Of columns. Each takes all of its rows before the next begins."""
    width, source = layer.columns.width, layer.source
    if code.cores > 1:
        rows = source.rows // 2 if tokens.listed else source.rows
        return column_groups(code.config, code.cores, rows, width, source.width, layer.carried is not None)
    tiling = LinearTiling(code.geometry, width, source.width)
    by_rows = layer.modulation or layer.recording or layer.carried
    return width // tiling.columns if tiling.columns_go_first and not by_rows else 1


class _Linear:
    def __init__(self, code: Emitter, layer: LinearLayer) -> None:
        self._code, self._layer, self._geometry = code, layer, code.geometry
        self._tiling = LinearTiling(code.geometry, layer.columns.width, layer.source.width)
        self._finished: tuple[Rows, Span] | None = None
        """The tile in OUT, if it has not been stored."""

    def emit(self, tokens: Tokens) -> None:
        code, layer, tiling = self._code, self._layer, self._tiling
        # A list may be short, and then only small tiles let one operator's end overlap the next one's start.
        halved = layer.carried or (tokens.listed and tiling.weights_stay)
        most_rows = self._most_rows = max(self._geometry.tile_rows // (2 if halved else 1), 1)
        if layer.modulation:
            code.reading(layer.modulation.source, tokens=tokens, rows=most_rows)
            layer.modulation.emit_ahead(code, tokens, 0, most_rows)
        if layer.refilling:
            layer.refilling.emit_surplus(code, tokens)
        residual = [layer.addition.residual] if layer.addition else []
        spilled = layer.recording.unfinished if layer.recording else ()
        code.reading(layer.source, *residual, *spilled, tokens=tokens, rows=most_rows)
        # Weights that stay are told apart by their age, which a loop could not vary.
        unrolled = tiling.weights_stay
        for rows in code.row_tiles(tokens, most_rows):
            age = tiling.weight_tiles
            for columns in code.spans(tiling.width, tiling.columns, ends=True, unrolled=unrolled):
                for part in code.spans(tiling.depth, tiling.part, ends=True, unrolled=unrolled):
                    age -= 1
                    self._multiply(rows, columns, part, age)
                    self._in_its_shadow(tokens, rows, columns, part)
                if layer.carried:
                    code.store(layer.carried.sums, rows, self._whole_slots(columns))
                self._store_finished()
                self._finish(rows, columns)
                # A result's store waits for the vector unit, and would hold up the next tile's sums.
                if columns.last or not (layer.carried and unrolled and tiling.operands_stay):
                    self._store_finished()

    def _in_its_shadow(self, tokens: Tokens, rows: Rows, columns: Span, part: Span) -> None:
        """What the other units do while the array multiplies."""
        code, layer = self._code, self._layer
        if layer.recording and part.first and columns.first:
            layer.recording.finish_tile(rows)
        if layer.refilling and part.first:
            self._store_finished()
            layer.refilling.emit_beside(code, tokens, rows, columns)
        if layer.addition and part.first:
            layer.addition.load_tile(code, rows, columns)
        if layer.modulation and part.last:
            self._modulate_next(layer.modulation, tokens, rows, columns)
        copies = columns.first if self._tiling.operands_stay else columns.last
        if layer.carried and copies and code.cores == 1:
            emit_operand_copy(code, layer.source, layer.carried.operands, rows, part)

    def _modulate_next(self, modulation: Modulation, tokens: Tokens, rows: Rows, columns: Span) -> None:
        """Wide rows would hold up the weights, so a few of them go beside each tile of columns."""
        code, tiling, piece = self._code, self._tiling, None
        if not modulation.rows_stay(code):
            size = max(ceil_div(self._most_rows, ceil_div(tiling.width, tiling.columns)), _FEWEST_WIDE_ROWS)
            piece = Span(columns.start // tiling.columns * size, size)
        elif not columns.last:
            return
        modulation.emit_ahead(code, tokens, rows.start + rows.count, self._most_rows, piece)
        if tokens.listed:
            code.load(isa.LOAD_INDICES, tokens.listed, rows.packed)
        if columns.last:
            code.emit(isa.BARRIER)  # for the next tile's operands

    def _multiply(self, rows: Rows, columns: Span, part: Span, age: int) -> None:
        code, layer, geometry = self._code, self._layer, self._geometry
        stay = self._tiling.weights_stay and age != 0
        if self._tiling.weights_stay:
            with code.unless_below(0, rows.start):
                self._load_weights(columns, part)
        else:
            self._load_weights(columns, part)
        if columns.first or not self._tiling.operands_stay:
            code.load(isa.LOAD_OPERANDS, layer.source, rows, part)
            if layer.carried:
                code.load(isa.LOAD_PREVIOUS, layer.carried.operands, rows, part)
        if layer.carried and part.first:
            code.load(isa.LOAD_SUMS, layer.carried.sums, rows, self._whole_slots(columns))

        instruction = isa.SLICED if layer.carried else isa.MATMUL
        fields = {
            "chunks": ceil_div(part.size, geometry.width),
            "slots": ceil_div(columns.size, geometry.lanes),
            "spare_lanes": -columns.size % geometry.lanes,
            "spare_width": -part.size % geometry.width,
            **({} if layer.carried else {"first": part.first, "last": part.last}),
        }
        if stay:
            with code.unless_below(0, rows.start):
                code.queue(instruction, rows.count, **fields)
            with code.unless_below(rows.start, 1):
                code.queue(instruction, rows.count, age=age, **fields)
        else:
            code.queue(instruction, rows.count, **fields)

    def _load_weights(self, columns: Span, part: Span) -> None:
        geometry, batch = self._geometry, self._geometry.weight_batch
        rows = Rows(columns.start // batch, columns.size // batch)
        words = Span(part.start * batch, round_up(part.size, geometry.width) * batch)
        slots = ceil_div(columns.size, geometry.lanes)
        self._code.load(isa.LOAD_WEIGHTS, self._layer.weight, rows, words, slots=slots)

    def _whole_slots(self, columns: Span) -> Span:
        return Span(columns.start, round_up(columns.size, self._geometry.lanes))

    def _finish(self, rows: Rows, columns: Span) -> None:
        code, layer, geometry = self._code, self._layer, self._geometry
        pitch = ceil_div(geometry.tile_columns if layer.carried else columns.size, geometry.result_width)
        for row, load in enumerate((isa.LOAD_SCALE, isa.LOAD_BIAS, isa.LOAD_FACTOR)[: layer.columns.rows]):
            code.load(load, layer.columns, one_row(row), columns)
        if layer.addition:
            layer.addition.add_tile(code, rows, columns, from_results=True, pitch=pitch)
        if layer.results:
            quantising = {} if layer.limit is None else {"quantise": 1, "limit": layer.limit}
            code.vector(isa.FINISH, rows, columns, pitch=pitch, gelu=layer.gelu, **quantising)
            self._finished = rows, columns

    def _store_finished(self) -> None:
        if self._finished:
            for result in self._layer.results:
                self._code.store(result, *self._finished)
        self._finished = None
