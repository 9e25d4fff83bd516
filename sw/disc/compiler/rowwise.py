"""Operators that need only the vector unit."""

from collections.abc import Iterator
from dataclasses import dataclass

from disc.compiler.assembler import Span, Sum
from disc.compiler.emitter import Emitter, Rows, Tokens, one_row
from disc.compiler.layout import Selection
from disc.compiler.memory import Matrix
from disc.isa import instructions as isa
from disc.numbers.formats import encode_reals, to_real
from disc.quantisation.parameters import NormParameters


def _code_of(value: float) -> int:
    return int(encode_reals(to_real(value)))


def _row_tiles(code: Emitter, tokens: Tokens) -> Iterator[Rows]:
    # Nothing hides the first tile's load or the last one's store, so small tiles finish sooner.
    return code.row_tiles(tokens, min(code.geometry.tile_rows, 32))


@dataclass(frozen=True)
class Addition:
    residual: Matrix
    gate: Matrix | None
    result: Matrix

    def emit_tile(self, code: Emitter, rows: Rows, columns: Span, **fields: int) -> None:
        """The update is in a buffer already."""
        if self.gate:
            code.load(isa.LOAD_FACTOR, self.gate, one_row(0), columns)
        code.load(isa.LOAD_ADDEND, self.residual, rows, columns)
        code.vector(isa.ADD, rows, columns, gated=self.gate is not None, **fields)
        code.store(self.result, rows, columns)


def emit_addition(code: Emitter, addition: Addition, update: Matrix, tokens: Tokens) -> None:
    for rows in _row_tiles(code, tokens):
        for columns in code.column_tiles(update.width):
            code.load(isa.LOAD_SOURCE, update, rows, columns)
            addition.emit_tile(code, rows, columns)


def emit_copy(code: Emitter, source: Matrix, result: Matrix, tokens: Tokens) -> None:
    code.reading(source)
    for rows in _row_tiles(code, tokens):
        for columns in code.column_tiles(source.width):
            code.load(isa.LOAD_SOURCE, source, rows, columns)
            code.vector(isa.COPY, rows, columns)
            code.store(result, rows, columns)


def emit_modulation(
    code: Emitter,
    source: Matrix,
    modulation: Matrix,
    result: Matrix,
    norm: NormParameters | None,
    tokens: Tokens,
) -> None:
    """LayerNorm if `norm` is given, then scale, bias and quantisation. A wide row is read twice."""
    rows_stay = source.width <= code.geometry.tile_columns

    def load_modulation(columns: Span | None) -> None:
        code.load(isa.LOAD_FACTOR, modulation, one_row(0), columns)
        code.load(isa.LOAD_BIAS, modulation, one_row(1), columns)

    code.reading(source)
    if rows_stay:
        load_modulation(None)
    for rows in _row_tiles(code, tokens):
        if norm:
            for columns in code.column_tiles(source.width, ends=True):
                code.load(isa.LOAD_SOURCE, source, rows, columns)
                code.vector(
                    isa.MEASURE,
                    rows,
                    columns,
                    first=columns.first,
                    last=columns.last,
                    constant=_code_of(norm.scale),
                    inverse_width=_code_of(norm.inverse_width),
                    epsilon=_code_of(norm.epsilon),
                )
        for columns in code.column_tiles(source.width):
            if not rows_stay:
                load_modulation(columns)
            if not (norm and rows_stay):
                code.load(isa.LOAD_SOURCE, source, rows, columns)
            code.vector(isa.NORMALISE if norm else isa.QUANTISE, rows, columns)
            code.store(result, rows, columns)


def emit_selection(
    code: Emitter, source: Matrix, selection: Selection, threshold: float, computed: Sum, reused: Sum
) -> None:
    """List the tokens that moved and those that did not, and count them in the two variables."""
    code.reading(source)
    code.assign(computed, 0)
    code.assign(reused, 0)
    for rows in code.row_tiles(Tokens(source.rows), code.geometry.tile_rows):
        for columns in code.column_tiles(source.width, ends=True):
            code.load(isa.LOAD_SOURCE, source, rows, columns)
            code.load(isa.LOAD_ADDEND, selection.previous, rows, columns)
            code.vector(isa.COMPARE, rows, columns, first=columns.first, constant=_code_of(threshold))
        for moved, listed, length in ((1, selection.computed, computed), (0, selection.reused, reused)):
            code.queue(isa.LIST, rows.count, rows.start, moved=moved)
            with code.variable() as found:
                code.assign_count(found)
                with code.unless_below(found, 1):
                    code.store(listed, Rows(length, found))
                code.assign(length, length + found)
    code.reading(selection.computed)
