"""Linear layers, with what follows them while a tile is still on the chip."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disc.compiler.assembly.assembler import Span, Value
from disc.compiler.assembly.barriers import Members, Tokens
from disc.compiler.assembly.emitter import Emitter, Rows, one_row
from disc.compiler.kernels.elementwise import Addition, Copying, copy_operands
from disc.compiler.kernels.norms import Normalising
from disc.compiler.kernels.reuse import Refilling
from disc.compiler.lower import Lowering, tasks_of
from disc.compiler.memory import Kind, Lifetime, Matrix
from disc.compiler.planning.linear import Cut, LinearWork, cycles_of, sums_transfers
from disc.compiler.planning.team import Team
from disc.compiler.tasks import Task
from disc.compiler.tiling import LinearTiling
from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.isa.instructions import Traffic
from disc.numbers.formats import ceil_div, round_up
from disc.operators import Linear

_FEWEST_WIDE_ROWS = 8  # to be normalised at once: each time, the factors and biases are read again


@dataclass(frozen=True)
class Carried:
    """FMDQ's state for a layer: each token's last input, and its sums."""

    operands: Matrix
    sums: Matrix
    short: bool
    groups: int | None = None
    """Of columns, in every kind of step, since each tile of columns has all its rows of `sums` together."""
    first_row: int = 0
    """The one that the task's first token has in both."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Multiplication(Task):
    """Each group of columns takes all of its rows before the next begins."""

    source: Matrix
    weight: Matrix
    columns: Matrix
    """Scale, bias, and with `gelu` the factor after it."""
    gelu: bool
    limit: int | None
    results: tuple[Matrix, ...]
    """Each gets the result: the layer's tensor, its cache, both or neither."""
    carried: Carried | None
    """Given if the layer runs on differences."""

    # The work that the scheduler may add
    addition: Addition | None = None
    refilling: Refilling | None = None
    norm: Normalising | None = None
    """What makes `source`, a tile ahead of this layer."""
    cut: Cut | None = None
    """Unless it `copies_operands`, the layer's `operand_copy` must follow."""

    @property
    def width(self) -> int:
        return self.columns.width

    @property
    def depth(self) -> int:
        return self.source.width

    @property
    def writes(self) -> tuple[Matrix, ...]:
        additions = (self.addition, self.refilling and self.refilling.addition)
        copies = bool(self.cut and self.cut.copies_operands)
        carried = (self.carried.sums, self.carried.operands)[: 1 + copies] if self.carried else ()
        fused = self.norm.writes if self.norm else ()
        return *self.results, *(each.result for each in additions if each), *carried, *fused

    @property
    def overwrites(self) -> tuple[Matrix, Matrix] | None:
        addition = self.addition
        is_alone = addition and self.matrices.count(addition.residual) == 1 + bool(self.refilling)
        return (addition.result, addition.residual) if addition and is_alone else None

    @property
    def divided(self) -> tuple[Tokens, ...]:
        return (self.tokens, self.refilling.reused) if self.refilling else (self.tokens,)

    def passes(self, matrix: Matrix, geometry: Geometry) -> float:
        if matrix is not self.source:
            return 1
        tiling = LinearTiling(geometry, self.width // self.groups, self.depth)
        readers = self.groups // (self.cut.grid.clusters if self.cut and self.cut.shares_operands else 1)
        across = 1 if tiling.operands_stay else ceil_div(tiling.width, tiling.columns)
        return readers * across + bool(self.carried)

    def can_host(self, refilling: Refilling) -> bool:
        """Whether it is free, and has a tile of its own to go beside each one of another layer's addition."""
        assert refilling.reused.listed
        free = not (self.tokens.listed or self.addition or self.refilling)
        return (
            free and self.width == refilling.cache.width and self.source.rows >= refilling.reused.listed.rows
        )

    def work(self, is_external: Callable[[Matrix], bool], staging: float | None = None) -> LinearWork:
        """What the planner cuts. A list is taken to hold half of the tokens."""
        carried, refilling = self.carried, self.refilling
        additions = [each for each in (self.addition, refilling and refilling.addition) if each]
        results = [*self.results, *(each.result for each in additions)]
        residuals = [*(each.residual for each in additions), *([refilling.cache] if refilling else [])]
        return LinearWork(
            ceil_div(self.source.rows, 2) if self.tokens.listed else self.source.rows,
            self.width,
            self.depth,
            is_external(self.source),
            tuple((each.kind, is_external(each)) for each in results),
            tuple(map(is_external, residuals)),
            differential=carried is not None,
            short_sums=bool(carried and carried.short),
            groups=carried and carried.groups,
            staging=staging if carried else None,
        )

    def cycles(self, team: Team, is_external: Callable[[Matrix], bool]) -> float:
        assert self.cut
        own = cycles_of(team, self.work(is_external), replace(self.cut, groups=self.groups))
        return own + (self.norm.cycles(team, is_external) if self.norm else 0)

    def cut_by(self, cut: Cut) -> "Multiplication":
        return replace(self, groups=cut.groups, grid=cut.grid, cut=cut)

    def on_rows(self, first: int, count: int) -> "Multiplication":
        """On some of its tokens, which are in no list."""
        return replace(
            self,
            tokens=Tokens(count),
            source=self.source.view(first, count),
            results=tuple(each.view(first, count) for each in self.results),
            addition=self.addition and self.addition.view(first, count),
            carried=self.carried and replace(self.carried, first_row=first),
        )

    def operand_copy(self) -> list[Task]:
        if not self.carried:
            return []
        return [
            Copying(
                name=self.name,
                block=self.block,
                tokens=self.tokens,
                source=self.source,
                result=self.carried.operands.from_row(self.carried.first_row),
            )
        ]

    def emit(self, code: Emitter, group: Value, *shares: Tokens) -> None:
        width, weight = self.width // self.groups, self.weight
        piece = replace(
            self,
            weight=weight.from_row(group * (weight.rows // self.groups)),
            columns=self.columns.piece(group, width),
            results=tuple(each.piece(group, width) for each in self.results),
            addition=self.addition and self.addition.piece(group, width),
            refilling=self.refilling and self.refilling.piece(group, width, shares[1]),
        )
        _Kernel(code, piece, group).emit(shares[0])


@tasks_of.register
def _(operator: Linear, lowering: Lowering) -> list[Task]:
    name, geometry, linears = operator.name, lowering.config.geometry, lowering.quantised.linears
    source, result = lowering.tensors[operator.source], lowering.result(name)

    def columns() -> NDArray[np.float32]:
        linear = linears[name]
        return np.stack([each for each in (linear.scale, linear.bias, linear.after_gelu) if each is not None])

    carried = None
    is_sliced = operator.differential and lowering.config.slicing
    if is_sliced and linears[name].sums_fit:
        state = Lifetime.ZEROED, Traffic.CACHES
        sums_shape = source.rows, round_up(result.width, geometry.lanes)
        carried = Carried(
            lowering.matrix(name, "last input", (source.rows, source.width), Kind.OPERANDS, *state),
            lowering.matrix(
                name, "sums", sums_shape, Kind.REALS if operator.short_sums else Kind.SUMS, *state
            ),
            operator.short_sums,
        )
    gelu, batch = operator.gelu is not None, geometry.weight_batch
    shape = result.width // batch, batch * round_up(source.width, geometry.width)
    return [
        Multiplication(
            name=name,
            tokens=lowering.tokens(operator),
            source=source,
            weight=lowering.constant(
                name, "weights", shape, Kind.BYTES, lambda: _interleaved(linears[name].weight, geometry)
            ),
            columns=lowering.constant(name, "scale", (2 + gelu, result.width), Kind.REALS, columns),
            gelu=gelu,
            limit=lowering.limit(name),
            results=(result,),
            carried=carried,
        )
    ]


def _interleaved(weight: NDArray[np.int8], geometry: Geometry) -> NDArray[np.int8]:
    """Each batch of rows as one, a word of each in turn."""
    batch, width = geometry.weight_batch, geometry.width
    padded = np.pad(weight, ((0, 0), (0, -weight.shape[1] % width)))
    return (
        padded.reshape(len(weight) // batch, batch, -1, width)
        .swapaxes(1, 2)
        .reshape(len(weight) // batch, -1)
    )


class _Kernel:
    """For each tile of rows and of columns, accumulate over the depth, then finish and store."""

    def __init__(self, code: Emitter, layer: Multiplication, group: Value) -> None:
        assert layer.cut
        self._code, self._layer, self._geometry = code, layer, code.geometry
        self._cut, self._group = layer.cut, group
        self._tiling = LinearTiling(code.geometry, layer.width, layer.depth, layer.cut.tile_chunks)
        self._finished: tuple[Rows, Span] | None = None
        """The tile in OUT, if it has not been stored."""

    def emit(self, tokens: Tokens) -> None:
        code, layer, tiling = self._code, self._layer, self._tiling
        # A list may be short, and then only small tiles let one operator's end overlap the next one's start.
        halved = tokens.listed and tiling.weights_stay
        most_rows = min(self._cut.tile_rows, max(self._geometry.tile_rows // (2 if halved else 1), 1))
        self._most_rows = most_rows
        if layer.norm:
            code.reading(layer.norm.source, tokens=tokens, rows=most_rows)
            layer.norm.emit_ahead(code, tokens, 0, most_rows)
        if layer.refilling:
            layer.refilling.emit_surplus(code, tokens)
        residual = [layer.addition.residual] if layer.addition else []
        code.reading(layer.source, *residual, tokens=tokens, rows=most_rows)
        # Weights that stay are told apart by their age, which a loop could not vary.
        unrolled = tiling.weights_stay
        for rows in code.row_tiles(tokens, most_rows):
            age = tiling.weight_tiles
            for columns in code.spans(tiling.width, tiling.columns, ends=True, unrolled=unrolled):
                for depth in code.spans(tiling.depth, tiling.tile_depth, ends=True, unrolled=unrolled):
                    age -= 1
                    self._multiply(rows, columns, depth, age)
                    self._meanwhile(tokens, rows, columns, depth)
                if layer.carried:
                    self._move_sums(layer.carried, rows, columns, storing=True)
                self._store_finished()
                self._finish(rows, columns)
                # A result's store waits for the vector unit, and would hold up the next tile's sums.
                if columns.last or not (layer.carried and unrolled and tiling.operands_stay):
                    self._store_finished()

    def _meanwhile(self, tokens: Tokens, rows: Rows, columns: Span, depth: Span) -> None:
        """What the other units do while the array multiplies."""
        code, layer = self._code, self._layer
        if layer.refilling and depth.first:
            self._store_finished()
            layer.refilling.emit_beside(code, tokens, rows, columns)
        if layer.addition and depth.first:
            layer.addition.load_tile(code, rows, columns)
        if layer.norm and depth.last:
            self._normalise_next(layer.norm, tokens, rows, columns)
        is_dead = columns.first if self._tiling.operands_stay else columns.last
        if layer.carried and is_dead and self._cut.copies_operands:
            self._copy_operands(layer.carried, rows, depth)

    def _copy_operands(self, carried: Carried, rows: Rows, depth: Span) -> None:
        """Several groups of columns have read these together, so each copies a share of the rows."""
        code, source, groups = self._code, self._layer.source, self._cut.groups
        kept = carried.operands.from_row(carried.first_row)
        if groups == 1 or rows.indexed:  # a load cannot start within the indices
            with code.unless_below(0, self._group):
                copy_operands(code, source, kept, rows, depth)
            return
        with code.divided(rows, Members(groups, self._group, 0)) as own:
            copy_operands(code, source, kept, own, depth)

    def _normalise_next(self, norm: Normalising, tokens: Tokens, rows: Rows, columns: Span) -> None:
        """Wide rows would hold up the weights, so a few of them go beside each tile of columns."""
        code, tiling, piece = self._code, self._tiling, None
        if not norm.rows_stay(code):
            size = max(ceil_div(self._most_rows, ceil_div(tiling.width, tiling.columns)), _FEWEST_WIDE_ROWS)
            piece = Span(columns.start // tiling.columns * size, size)
        elif not columns.last:
            return
        norm.emit_ahead(code, tokens, rows.start + rows.count, self._most_rows, piece)
        if tokens.listed:
            code.load(isa.LOAD_INDICES, tokens.listed, rows.packed)
        if columns.last:
            code.emit(isa.BARRIER)  # for the next tile's operands

    def _multiply(self, rows: Rows, columns: Span, depth: Span, age: int) -> None:
        code, layer, geometry = self._code, self._layer, self._geometry
        stay = self._tiling.weights_stay and age != 0
        self._load_inputs(rows, columns, depth)
        instruction = isa.SLICED if layer.carried else isa.MATMUL
        fields = {
            "chunks": ceil_div(depth.size, geometry.width),
            "slots": ceil_div(columns.size, geometry.lanes),
            "spare_lanes": -columns.size % geometry.lanes,
            "spare_width": -depth.size % geometry.width,
            **({} if layer.carried else {"first": depth.first, "last": depth.last}),
        }
        if stay:
            with code.unless_below(0, rows.start):
                code.queue(instruction, rows.count, **fields)
            with code.unless_below(rows.start, 1):
                code.queue(instruction, rows.count, age=age, **fields)
        else:
            code.queue(instruction, rows.count, **fields)

    def _load_inputs(self, rows: Rows, columns: Span, depth: Span) -> None:
        code, carried, cut = self._code, self._layer.carried, self._cut
        if carried and depth.first:  # their room is free long before the weights' and the operands'
            self._move_sums(carried, rows, columns, storing=False)
        loads = [partial(self._load_weights, rows, columns, depth)]
        if columns.first or not self._tiling.operands_stay:
            load = partial(
                code.load, rows=rows, columns=depth, sharers=cut.grid.cluster_sharers * cut.shares_operands
            )
            loads.append(partial(load, isa.LOAD_OPERANDS, self._layer.source))
            if carried:
                # The last tile's sums leave between the first two steps' loads, and hold up external ones.
                kept, place = carried.operands.from_row(carried.first_row), int(not cut.staged)
                loads.insert(place if depth.first else 2, partial(load, isa.LOAD_PREVIOUS, kept, fence=False))
        for each in loads:
            each()

    def _load_weights(self, rows: Rows, columns: Span, depth: Span) -> None:
        code, geometry, batch = self._code, self._geometry, self._geometry.weight_batch
        batches = Rows(columns.start // batch, columns.size // batch)
        words = Span(depth.start * batch, round_up(depth.size, geometry.width) * batch)
        slots = ceil_div(columns.size, geometry.lanes)
        with code.unless_below(0, rows.start if self._tiling.weights_stay else 0):
            code.load(isa.LOAD_WEIGHTS, self._layer.weight, batches, words, slots=slots, sharers=rows.sharers)

    def _move_sums(self, carried: Carried, rows: Rows, columns: Span, storing: bool) -> None:
        sums, lanes = carried.sums, self._geometry.lanes
        width, first = round_up(columns.size, lanes), self._group * self._layer.width + columns.start
        own = replace(
            sums, width=width, stride=sums.kind.bytes_of(width), shift=first * sums.kind.bytes_of(sums.rows)
        ).from_row(carried.first_row)
        load, store = sums_transfers(carried.short)
        sizes: dict[str, Any] = {"slots": width // lanes, "most_rows": self._most_rows}
        if storing:
            self._code.store(own, rows, instruction=store, **sizes)
        else:
            self._code.load(load, own, rows, fence=False, **sizes)

    def _finish(self, rows: Rows, columns: Span) -> None:
        code, layer, geometry = self._code, self._layer, self._geometry
        pitch = ceil_div(geometry.tile_columns if layer.carried else columns.size, geometry.result_width)
        for row, load in enumerate((isa.LOAD_SCALE, isa.LOAD_BIAS, isa.LOAD_FACTOR)[: layer.columns.rows]):
            code.load(load, layer.columns, one_row(row), columns, sharers=rows.sharers)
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
