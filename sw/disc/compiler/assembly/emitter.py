"""Tiles of rows, and their transfers between memory and the buffers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from disc.compiler.assembly.assembler import Assembler, Span, Sum, Value, even_size
from disc.compiler.assembly.barriers import Barriers, Members, Tokens
from disc.compiler.memory import Extent, Kind, Matrix, Region
from disc.isa import costs
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Instruction
from disc.numbers.formats import GROUP, ceil_div

_STORES = {
    Kind.REALS: isa.STORE_REALS,
    Kind.BYTES: isa.STORE_REALS,
    Kind.OPERANDS: isa.STORE_OPERANDS,
    Kind.BITS: isa.STORE_BITS,
    Kind.SUMS: isa.STORE_SUMS,
}
_WHOLE = 1 << isa.SHARE_BITS
_LONGEST_ROW = 2 ** isa.UNIT_FIELDS[isa.Unit.LOAD]["row_bytes"] - 1


@dataclass(frozen=True)
class Rows:
    """A tile of rows. If `indexed`, they are those in the INDICES buffer, from `start` in a list.

    `start` is where the cluster's tile begins in its share, and `origin` + `start` is this core's first row.
    """

    start: Value
    count: Value
    indexed: bool = False
    origin: Value = 0
    lead: Value = 0
    """The rows of the cluster's tile that go to members before this one."""
    sharers: Value = 0
    """For a load that every member makes for this tile."""
    held_row: Value = 0
    """Of a `piece`, its first row in the buffers that hold the whole tile."""

    @property
    def packed(self) -> "Rows":
        """The same tile in a matrix that has a row for each entry of the list."""
        return replace(self, indexed=False)

    def piece(self, start: Value, count: Value) -> "Rows":
        return replace(self, start=self.start + start, count=count, held_row=start)


def one_row(row: Value) -> Rows:
    return Rows(row, 1)


class Emitter(Assembler):
    """One program, for a core that works `alone` or for each core of a group."""

    def __init__(self, geometry: Geometry, addresses: Mapping[Region, int], alone: bool) -> None:
        super().__init__()
        self.geometry = geometry
        self.transfers: dict[int, Region] = {}
        """What each load and store touches, by position."""
        self._addresses, self.alone, self._barriers = addresses, alone, Barriers(self, alone)
        self._writable: set[Extent] = set()
        self._written: set[Region] = set()
        """By the tasks so far. A load from any other region waits for no store, nor for the other cores."""

    def sync(self) -> None:
        """End an epoch."""
        if not self.alone:
            self.emit(isa.SYNC)

    def begin(self, writes: Iterable[Matrix]) -> None:
        """Start a task that was scheduled as one that `writes` only those."""
        self._writable = {matrix.extent for matrix in writes}
        self._written |= {extent.region for extent in self._writable}
        if not self.alone:
            self._barriers.forget()

    @contextmanager
    def first_core(self) -> Iterator[None]:
        """The group's other cores skip what is emitted inside."""
        if self.alone:
            yield
            return
        with self.variable() as rank:
            self.assign_rank(rank)
            with self.unless_below(0, rank):
                yield

    def reading(self, *matrices: Matrix | None, tokens: Tokens | None = None, rows: int = 0) -> None:
        """Call before a task's loops: if its sources may still be on their way out, wait for them.

        Give `tokens` if the next loop takes them in tiles of at most `rows` and reads only a tile's own.
        """
        self._barriers.before_reading(tuple(filter(None, matrices)), tokens, rows)

    def row_tiles(
        self,
        tokens: Tokens,
        most: int,
        *,
        first: Value = 0,
        stored: tuple[Tokens, int] | None = None,
    ) -> Iterator[Rows]:
        """From row number `first`, in tiles of nearly equal size.

        A tile's last stores write all its rows, or at most so many of the tokens that `stored` names.
        """
        total, members = tokens.count, tokens.members
        if isinstance(total, int) and total <= most and not tokens.listed and not members:
            with self._barriers.tile(*(stored or (tokens, total)), 0):
                yield Rows(0, total)
            return
        with (
            self.variable(first) as start,
            self.unless_below(total, first + 1),
            self.repeat_while_below(start, total),
            self._tile_size(tokens, start, most) as count,
        ):
            whole = Rows(start, count, tokens.listed is not None, tokens.origin)
            with self.divided(whole, members) if members else nullcontext(whole) as rows:
                if tokens.listed:
                    self.load(isa.LOAD_INDICES, tokens.listed, rows.packed)
                with self._barriers.tile(*(stored or (tokens, most)), start) if first == 0 else nullcontext():
                    yield rows
            self.assign(start, start + count)

    @contextmanager
    def tile_at(self, tokens: Tokens, start: Sum, most: int, piece: Span | None = None) -> Iterator[Rows]:
        """The one of a lone core's `row_tiles` that begins at `start`. For a `piece`, `start` moves on."""
        with (
            self._tile_size(tokens, start, most) as count,
            self.unless_below(count, piece.start + 1) if piece else nullcontext(),
        ):
            if piece:
                self.assign_least(count, count, piece.start, piece.size)
                self.assign(start, start + piece.start)
            rows = Rows(start, count, tokens.listed is not None, tokens.origin)
            if tokens.listed:
                self.load(isa.LOAD_INDICES, tokens.listed, rows.packed)
            yield rows

    @contextmanager
    def _tile_size(self, tokens: Tokens, start: Sum, most: int) -> Iterator[Sum]:
        """The rows of all members together."""
        total, members = tokens.count, tokens.members.count if tokens.members else 1
        if _WHOLE % members:  # rounding must not give a member a row too many
            most = min(most, _WHOLE // members**2)
        most *= members
        if size := total if isinstance(total, int) else tokens.typical:
            most = even_size(size, most, members)
        with self.variable() as count:
            self.assign_least(count, total, start, most)
            if tokens.listed or not isinstance(total, int):
                # A last tile of a few rows would wait for its weights, so the last two share.
                reach = most * 3 // 2 if self.alone else 2 * most
                with self.unless_below(total, start + most + 1), self.unless_below(start + reach, total):
                    if self.alone:  # it may be unable to divide
                        self.assign(count, ceil_div(most * 3, 4))
                    else:
                        self.assign_share(count, total - start + 1, _WHOLE // 2)
            yield count

    @contextmanager
    def divided(self, whole: Rows, members: Members) -> Iterator[Rows]:
        """This core's rows of a cluster's tile, if it has any. If some member has none, nothing is shared."""
        step = ceil_div(_WHOLE, members.count)
        with self.variable() as lead, self.variable() as count, self.variable(0) as sharers:
            self.assign_share(lead, whole.count, members.own * step)
            self.assign_share(count, whole.count, members.own * step + step)
            self.assign(count, count - lead)
            with self.unless_below(whole.count, members.count):
                self.assign(sharers, members.sharers)
            with self.unless_below(count, 1):
                yield replace(whole, count=count, origin=whole.origin + lead, lead=lead, sharers=sharers)

    def vector_tiles(self, tokens: Tokens, *sources: Matrix, first: Value = 0) -> Iterator[Rows]:
        """`row_tiles` for work of the vector unit alone, which reads only a tile's own rows of `sources`."""
        # Nothing hides the first tile's load or the last one's store, so small tiles finish sooner.
        most = min(self.geometry.tile_rows, 32)
        self.reading(*sources, tokens=tokens if first == 0 else None, rows=most)
        return self.row_tiles(tokens, most, first=first)

    def column_tiles(self, width: int, *, ends: bool = False) -> Iterator[Span]:
        """As wide as the vector unit's buffers allow."""
        return self.spans(
            width, even_size(width, self.geometry.tile_columns, self.geometry.vector_width), ends=ends
        )

    def load(
        self,
        instruction: Instruction,
        matrix: Matrix,
        rows: Rows,
        columns: Span | None = None,
        first_row: Value = 0,
        **fields: Any,
    ) -> None:
        """`rows` count from `first_row`. Give `fence=False` if no earlier store of this job writes them."""
        fields.setdefault("fence", matrix.region in self._written)
        self._transfer(instruction, matrix, rows, columns, first_row, **fields)

    def store(
        self,
        matrix: Matrix,
        rows: Rows,
        columns: Span | None = None,
        first_row: Value = 0,
        instruction: Instruction | None = None,
        **fields: Any,
    ) -> None:
        """Without an `instruction`, by the one for the matrix's kind."""
        assert matrix.extent in self._writable, f"the task does not say that it writes {matrix.region}"
        self._barriers.stored(matrix)
        held_row = rows.held_row if rows.indexed else 0
        self._transfer(
            instruction or _STORES[matrix.kind], matrix, rows, columns, first_row, held_row=held_row, **fields
        )

    def vector(self, instruction: Instruction, rows: Rows, columns: Span, **fields: Any) -> None:
        self.queue(instruction, rows.count, groups=columns.size // GROUP, **fields)

    def _transfer(
        self,
        instruction: Instruction,
        matrix: Matrix,
        rows: Rows,
        columns: Span | None,
        first_row: Value,
        most_rows: int = 2**isa.ROW_COUNT_BITS - 1,
        **fields: Any,
    ) -> None:
        columns = columns or Span(0, matrix.width)
        row = first_row if rows.indexed else first_row + rows.origin + rows.start
        row_bytes = matrix.kind.bytes_of(columns.size)
        # Rows that lie end to end are moved as one, since each would take whole beats of the bus.
        joined = not rows.indexed and matrix.stride == row_bytes <= _LONGEST_ROW // most_rows
        joined = joined and row_bytes % costs.word_sizes(self.geometry)[instruction] == 0
        joined = joined and not any(use.buffer is Buffer.BANKS for use in instruction.writes)
        self.queue(
            instruction,
            rows.count,
            self._addresses[matrix.region] + matrix.offset(row, columns.start),
            stride=matrix.stride,
            row_bytes=row_bytes,
            indexed=rows.indexed,
            joined=joined,
            traffic=matrix.traffic,
            **fields,
        )
        self.transfers[self.position - 1] = matrix.region
