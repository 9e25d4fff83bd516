"""LayerNorm, RMS norm and plain quantisation. Each ends with a scale and a bias for every channel."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from disc.compiler.assembly.assembler import Span, Value
from disc.compiler.assembly.barriers import Tokens
from disc.compiler.assembly.emitter import Emitter, Rows, one_row
from disc.compiler.assembly.shares import Grid
from disc.compiler.lower import Lowering, tasks_of
from disc.compiler.memory import Kind, Matrix
from disc.compiler.planning.team import Team
from disc.compiler.tasks import Task
from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.numbers.formats import encode_reals
from disc.operators import Modulation, NormModulate, Quantise, RmsNorm
from disc.quantisation.parameters import NormParameters


@dataclass(frozen=True, kw_only=True, eq=False)
class Normalising(Task):
    """Each group is a head. Most of one that is wider than a tile is read twice."""

    source: Matrix
    columns: Matrix
    """The scale and the bias."""
    result: Matrix
    norm: NormParameters | None
    centred: bool
    limit: int | None
    """None if the result is reals."""

    @property
    def writes(self) -> tuple[Matrix, ...]:
        return (self.result,)

    def passes(self, matrix: Matrix, geometry: Geometry) -> float:
        return self.grid.cores / self.groups if self.grid and matrix is self.columns else 1

    def least_cycles(self, geometry: Geometry) -> float:
        return super().least_cycles(geometry) * (2 if self.norm else 1)

    def on_best_cores(self, team: Team, is_external: Callable[[Matrix], bool]) -> "Normalising":
        """Each core reads the scale and the bias, so under a narrow memory fewer are faster."""
        counts = (team.cores >> halvings for halvings in range(team.cores.bit_length()))
        return min(
            (replace(self, grid=Grid(each)) for each in counts), key=lambda t: t.cycles(team, is_external)
        )

    def rows_stay(self, code: Emitter) -> bool:
        return self.source.width <= code.geometry.tile_columns

    def emit(self, code: Emitter, group: Value, *shares: Tokens) -> None:
        width = self.source.width // self.groups
        source, columns, result = (
            each.piece(group, width) for each in (self.source, self.columns, self.result)
        )
        head = replace(self, source=source, columns=columns, result=result)
        if head.rows_stay(code):
            head._load_columns(code, None)
        for rows in code.vector_tiles(shares[0], source):
            head._emit_tile(code, rows)

    def emit_ahead(
        self, code: Emitter, tokens: Tokens, first: Value, most: int, piece: Span | None = None
    ) -> None:
        """Only the linear layer's tile from row `first`, if there is one; or a `piece` of its rows."""
        with (
            code.unless_below(tokens.count, first + 1),
            code.variable(first) as start,
            code.tile_at(tokens, start, most, piece=piece) as rows,
        ):
            if self.rows_stay(code):
                self._load_columns(code, None)
            self._emit_tile(code, rows)

    def _load_columns(self, code: Emitter, columns: Span | None) -> None:
        code.load(isa.LOAD_FACTOR, self.columns, one_row(0), columns)
        code.load(isa.LOAD_BIAS, self.columns, one_row(1), columns)

    def _emit_tile(self, code: Emitter, rows: Rows) -> None:
        norm, left = self.norm, self.source.width
        if norm:
            constants = {"constant": norm.scale, "inverse_width": norm.inverse_width, "epsilon": norm.epsilon}
            fields = {name: int(encode_reals(value)) for name, value in constants.items()}
            fields["uncentred"] = not self.centred
            for columns in code.column_tiles(left, ends=True):
                code.load(isa.LOAD_SOURCE, self.source, rows, columns)
                ends = {"first": columns.first, "last": columns.last}
                code.vector(isa.MEASURE, rows, columns, **ends, **fields)
                if columns.last:  # still on the chip
                    self._apply(code, rows, columns, loaded=True)
                    left -= columns.size
        for columns in code.column_tiles(left) if left else ():
            self._apply(code, rows, columns, loaded=False)

    def _apply(self, code: Emitter, rows: Rows, columns: Span, loaded: bool) -> None:
        if not self.rows_stay(code):
            self._load_columns(code, columns)
        if not loaded:
            code.load(isa.LOAD_SOURCE, self.source, rows, columns)
        quantising = {} if self.limit is None else {"quantise": 1, "limit": self.limit}
        code.vector(isa.NORMALISE if self.norm else isa.QUANTISE, rows, columns, **quantising)
        code.store(self.result, rows, columns)


def _normalising(operator: Modulation, lowering: Lowering, centred: bool = True) -> list[Task]:
    name, quantised, source = operator.name, lowering.quantised, lowering.tensors[operator.source]
    if operator.modulates:
        columns = lowering.conditioning_of(operator)
    else:
        columns = lowering.constant(
            name,
            "scale",
            (2, source.width),
            Kind.REALS,
            lambda: quantised.modulation(name, operator.fixed_scale),
        )
    return [
        Normalising(
            name=name,
            tokens=lowering.tokens(operator),
            groups=operator.head_count,
            source=source,
            columns=columns,
            result=lowering.result(name),
            norm=quantised.norms.get(name),
            centred=centred,
            limit=lowering.limit(name),
        )
    ]


@tasks_of.register
def _(operator: NormModulate | Quantise, lowering: Lowering) -> list[Task]:
    return _normalising(operator, lowering)


@tasks_of.register
def _(operator: RmsNorm, lowering: Lowering) -> list[Task]:
    return _normalising(operator, lowering, centred=False)
