"""Linear layers, with what follows them while a tile is still on the chip."""

from dataclasses import dataclass

from disc.compiler.assembler import Span, even_size
from disc.compiler.emitter import Emitter, Rows, Tokens, one_row
from disc.compiler.memory import Kind, Matrix
from disc.compiler.rowwise import Addition
from disc.isa import instructions as isa
from disc.numbers.formats import ceil_div

_MAX_ROW_BYTES = 2 ** isa.UNIT_FIELDS[isa.Unit.LOAD]["row_bytes"] - 1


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
    addition: Addition | None


def emit_linear(code: Emitter, layer: LinearLayer, tokens: Tokens) -> None:
    """For each tile of rows and of columns, accumulate over the depth, then finish and store."""
    geometry = code.geometry
    width, depth = layer.weight.rows, layer.weight.width
    most_columns = min(geometry.tile_columns, geometry.bank_words * geometry.lanes)
    tile_columns = even_size(width, most_columns, geometry.result_width)
    most_chunks = min(
        geometry.tile_chunks,
        geometry.bank_words // ceil_div(tile_columns, geometry.lanes),
        _MAX_ROW_BYTES // Kind.OPERANDS.bytes_of(geometry.width),
    )
    tile_depth = even_size(depth, most_chunks * geometry.width, geometry.width)
    operands_stay = depth <= tile_depth
    weights_stay = operands_stay and width <= tile_columns

    def load_weights(columns: Span, part: Span) -> None:
        slots = ceil_div(columns.size, geometry.lanes)
        code.load(isa.LOAD_WEIGHTS, layer.weight, Rows(columns.start, columns.size), part, slots=slots)

    code.reading(layer.source, *([layer.addition.residual] if layer.addition else []))
    if weights_stay:
        load_weights(Span(0, width), Span(0, depth))
    for rows in code.row_tiles(tokens, geometry.tile_rows):
        if operands_stay:
            code.load(isa.LOAD_OPERANDS, layer.source, rows)
        for columns in code.spans(width, tile_columns):
            for part in code.spans(depth, tile_depth, ends=True):
                if not weights_stay:
                    load_weights(columns, part)
                if not operands_stay:
                    code.load(isa.LOAD_OPERANDS, layer.source, rows, part)
                code.queue(
                    isa.MATMUL,
                    rows.count,
                    chunks=ceil_div(part.size, geometry.width),
                    slots=ceil_div(columns.size, geometry.lanes),
                    first=part.first,
                    last=part.last,
                )
            _finish_tile(code, layer, rows, columns)


def _finish_tile(code: Emitter, layer: LinearLayer, rows: Rows, columns: Span) -> None:
    pitch = ceil_div(columns.size, code.geometry.result_width)
    for row, load in enumerate((isa.LOAD_SCALE, isa.LOAD_BIAS, isa.LOAD_FACTOR)[: layer.columns.rows]):
        code.load(load, layer.columns, one_row(row), columns)
    if layer.addition:
        layer.addition.emit_tile(code, rows, columns, from_results=True, pitch=pitch)
    if layer.results:
        quantising = {} if layer.limit is None else {"quantise": 1, "limit": layer.limit}
        code.vector(isa.FINISH, rows, columns, pitch=pitch, gelu=layer.gelu, **quantising)
    for result in layer.results:
        code.store(result, rows, columns)
