"""Additions and copies."""

from dataclasses import dataclass, replace

from disc.compiler.assembly.assembler import Span, Value, even_size
from disc.compiler.assembly.barriers import Tokens
from disc.compiler.assembly.emitter import Emitter, Rows, one_row
from disc.compiler.lower import Lowering, tasks_of
from disc.compiler.memory import Kind, Matrix
from disc.compiler.tasks import Task
from disc.isa import instructions as isa
from disc.isa.buffers import MAX_TILE_COLUMNS
from disc.numbers.formats import GROUP, GROUP_BYTES, REAL_BYTES, ceil_div
from disc.operators import GatedAdd


@dataclass(frozen=True)
class Addition:
    """result = residual + gate · an update, which is in memory or has just been multiplied."""

    residual: Matrix
    gate: Matrix | None
    result: Matrix

    def piece(self, index: Value, width: int) -> "Addition":
        residual, result = self.residual.piece(index, width), self.result.piece(index, width)
        return Addition(residual, self.gate and self.gate.piece(index, width), result)

    def view(self, first: int, rows: int) -> "Addition":
        return Addition(self.residual.view(first, rows), self.gate, self.result.view(first, rows))

    def load_tile(self, code: Emitter, rows: Rows, columns: Span) -> None:
        if self.gate:
            code.load(isa.LOAD_FACTOR, self.gate, one_row(0), columns)
        code.load(isa.LOAD_ADDEND, self.residual, rows, columns)

    def add_tile(self, code: Emitter, rows: Rows, columns: Span, **fields: int) -> None:
        """After `load_tile`, with the update in a buffer."""
        code.vector(isa.ADD, rows, columns, gated=self.gate is not None, **fields)
        code.store(self.result, rows, columns)

    def emit_tile(self, code: Emitter, update: Matrix, rows: Rows, columns: Span) -> None:
        code.load(isa.LOAD_SOURCE, update, rows, columns)
        self.load_tile(code, rows, columns)
        self.add_tile(code, rows, columns)

    def emit(self, code: Emitter, update: Matrix, tokens: Tokens, first: Value = 0) -> None:
        for rows in code.vector_tiles(tokens, self.residual, update, first=first):
            for columns in code.column_tiles(update.width):
                self.emit_tile(code, update, rows, columns)


@dataclass(frozen=True, kw_only=True, eq=False)
class Adding(Task):
    addition: Addition
    update: Matrix

    @property
    def writes(self) -> tuple[Matrix, ...]:
        return (self.addition.result,)

    def emit(self, code: Emitter, group: Value, *shares: Tokens) -> None:
        self.addition.emit(code, self.update, shares[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Copying(Task):
    source: Matrix
    result: Matrix

    @property
    def writes(self) -> tuple[Matrix, ...]:
        return (self.result,)

    def emit(self, code: Emitter, group: Value, *shares: Tokens) -> None:
        source, (tokens,) = self.source, shares
        if source.kind is not Kind.REALS:
            code.reading(source)
            for rows in code.row_tiles(tokens, code.geometry.tile_rows):
                copy_operands(code, source, self.result, rows, Span(0, source.width))
            return
        for rows in code.vector_tiles(tokens, source):
            for columns in code.column_tiles(source.width):
                code.load(isa.LOAD_SOURCE, source, rows, columns)
                code.vector(isa.COPY, rows, columns)
                code.store(self.result, rows, columns)


def copy_operands(code: Emitter, source: Matrix, result: Matrix, rows: Rows, columns: Span) -> None:
    """A tile's rows at most, as plain bytes."""
    geometry, size = code.geometry, source.kind.bytes_of(columns.size)
    start = columns.start * GROUP_BYTES // GROUP
    source, result = (replace(matrix, kind=Kind.BYTES) for matrix in (source, result))
    most = min(geometry.tile_columns, MAX_TILE_COLUMNS) * REAL_BYTES
    for piece in code.spans(size, even_size(size, most, geometry.vector_width * REAL_BYTES)):
        code.load(isa.LOAD_SOURCE, source, rows, Span(start + piece.start, piece.size))
        code.queue(isa.COPY, rows.count, groups=ceil_div(piece.size, GROUP * REAL_BYTES))
        code.store(result, rows, Span(start + piece.start, piece.size))


@tasks_of.register
def _(operator: GatedAdd, lowering: Lowering) -> list[Task]:
    name, (residual, update) = operator.name, (lowering.tensors[each] for each in operator.sources)
    gate = lowering.conditioning_of(operator) if operator.gated else None
    addition = Addition(residual, gate, lowering.result(name))
    return [Adding(name=name, tokens=lowering.tokens(operator), addition=addition, update=update)]
