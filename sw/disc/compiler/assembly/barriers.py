"""Which stores a load has to wait for.

The scoreboard orders the on-chip buffers. In memory, a load is ordered after stores only by a barrier.
A task's first tile seldom needs the last tile of the one before, so it can start while that
tile is still on its way out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from disc.compiler.assembly.assembler import Assembler, Value
from disc.compiler.memory import Extent, Matrix
from disc.isa import instructions as isa


@dataclass(frozen=True)
class Members:
    """The cores of a cluster, which divide each tile of rows and share the reads that all of them need."""

    count: int
    own: Value
    """This core's number among them."""
    sharers: int


@dataclass(frozen=True)
class Tokens:
    """The rows that a task runs on: the first `count`, or the first `count` in `listed`.

    A cluster's share begins at `origin`, from which its tiles count, and may have a `typical` size.
    """

    count: Value
    listed: Matrix | None = None
    origin: Value = 0
    typical: int | None = None
    members: Members | None = None


@dataclass
class _Tile:
    """The body of a loop over tiles of the `tokens`. Its last `stores` write at most the last `rows`."""

    tokens: Tokens
    rows: int
    depth: int
    stores: int = 0
    """Those after the last conditional one. At least so many end each tile."""
    written: set[Extent] = field(default_factory=set)
    """By those stores."""
    written_since: set[Extent] = field(default_factory=set)
    """By stores after the loop that belong to no other."""


class Barriers:
    """Only a core that works `alone` lets one task overtake another."""

    def __init__(self, code: Assembler, alone: bool) -> None:
        self._code, self._alone = code, alone
        self._unsettled: set[Extent] = set()
        self._latest: _Tile | None = None  # the last loop that stored
        self._open: _Tile | None = None
        self._overtaking = False  # the next loop's first tile may overtake `_latest`'s last

    def forget(self) -> None:
        """A `sync` will order whatever depends on the stores so far."""
        self._unsettled.clear()

    def stored(self, matrix: Matrix) -> None:
        self._unsettled.add(matrix.extent)
        if self._open:
            self._latest = self._open
            if self._code.depth == self._open.depth:
                self._open.written.add(matrix.extent)
                self._open.stores += 1
            else:
                self._open.written.clear()
                self._open.stores = 0
        elif self._latest:
            self._latest.written_since.add(matrix.extent)

    @contextmanager
    def tile(self, tokens: Tokens, rows: int, start: Value) -> Iterator[None]:
        """Wraps the body of a loop over tiles of rows."""
        overtaking, self._overtaking = self._overtaking, False
        self._open = tile = _Tile(tokens, rows, self._code.depth)
        yield
        self._open = None
        if overtaking:
            with self._code.unless_below(0, start):
                self._barrier(tile.stores)

    def before_reading(self, matrices: tuple[Matrix, ...], tokens: Tokens | None, rows: int) -> None:
        """With `tokens`, the next loop takes them in tiles of at most `rows`, and reads only a tile's own."""
        meeting = [(a.extent, b) for a in matrices for b in self._unsettled if a.extent.overlaps(b)]
        wanted = {stored for _, stored in meeting}
        latest = self._latest if self._alone else None
        if not wanted:
            return
        if latest and not wanted & (latest.written | latest.written_since):
            self._spare_last_tile(latest, 1)
            self._unsettled &= latest.written | latest.written_since
            return
        # A view's rows have other numbers than those of the whole matrix.
        same_rows = latest and all(read == stored for read, stored in meeting if stored in latest.written)
        if latest and same_rows and tokens == latest.tokens and not wanted & latest.written_since:
            self._overtaking = self._spare_last_tile(latest, rows + latest.rows)
        else:
            self._barrier(0)
        self._unsettled.clear()

    def _spare_last_tile(self, latest: _Tile, least: int) -> bool:
        """Wait for all stores but the last tile's, if its loop had `least` rows; says if it may have."""
        count = latest.tokens.count
        if isinstance(count, int):
            self._barrier(latest.stores * (count >= least))
            return count >= least
        self._barrier(latest.stores)
        with self._code.unless_below(least - 1, count):
            self._barrier(0)
        return True

    def _barrier(self, spared: int) -> None:
        self._code.emit(isa.BARRIER, constant=spared)
