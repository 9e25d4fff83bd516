"""The largest tiles that the buffers hold."""

from dataclasses import dataclass
from functools import cached_property

from disc.compiler.assembly.assembler import even_size
from disc.compiler.memory import Kind
from disc.isa import instructions as isa
from disc.isa.buffers import MAX_TILE_COLUMNS, Buffer, Geometry
from disc.numbers.formats import GROUP, KEY_BLOCK, ceil_div, round_up

_MAX_ROW_BYTES = 2 ** isa.UNIT_FIELDS[isa.Unit.LOAD]["row_bytes"] - 1


@dataclass(frozen=True)
class LinearTiling:
    """Weights of `width` × `depth`, in tiles of `columns` × `tile_depth`."""

    geometry: Geometry
    width: int
    depth: int
    most_chunks: int | None = None
    """Shallower tiles than the buffers allow start sooner."""

    @cached_property
    def columns(self) -> int:
        geometry = self.geometry
        most = min(geometry.tile_columns, geometry.bank_words * geometry.lanes)
        return even_size(self.width, most, geometry.result_width)

    @cached_property
    def tile_depth(self) -> int:
        geometry = self.geometry
        chunks = min(
            self.most_chunks or geometry.tile_chunks,
            geometry.bank_words // ceil_div(self.columns, geometry.lanes),
            _MAX_ROW_BYTES // Kind.OPERANDS.bytes_of(geometry.width * geometry.weight_batch),
        )
        return even_size(self.depth, chunks * geometry.width, geometry.width)

    @property
    def weight_tiles(self) -> int:
        return ceil_div(self.width, self.columns) * ceil_div(self.depth, self.tile_depth)

    @property
    def weights_stay(self) -> bool:
        """In the banks, from one tile of rows to the next."""
        return self.weight_tiles <= self.geometry.bank_parts

    @property
    def operands_stay(self) -> bool:
        """In their buffer, from one tile of columns to the next."""
        return self.depth <= self.tile_depth

    @property
    def columns_go_first(self) -> bool:
        """Whether taking all rows for each tile of columns keeps its weights and reads no more operands."""
        fits = ceil_div(self.depth, self.tile_depth) <= self.geometry.bank_parts
        return fits and not self.weights_stay and not self.operands_stay and self.width % self.columns == 0


def span_of(geometry: Geometry, keys: int) -> int:
    """The places that a hash spreads a block of so many keys over, which are the columns of its scores."""
    return max(1 << (min(keys, KEY_BLOCK) - 1).bit_length(), geometry.result_width)


@dataclass(frozen=True)
class AttentionTiling:
    """A head of `head_width` against so many `keys`.

    Some queries are *held* on the chip while all blocks of keys pass. Each block meets them in pieces.
    """

    geometry: Geometry
    head_width: int
    keys: int
    masked: bool = False

    @property
    def blocks(self) -> int:
        return ceil_div(self.keys, KEY_BLOCK)

    @property
    def span(self) -> int:
        return span_of(self.geometry, self.keys)

    @cached_property
    def tail(self) -> bool:
        """Whether the head ends in GROUP channels that share a word with other keys'."""
        geometry = self.geometry
        chunks, left = divmod(self.head_width, geometry.width)
        words = chunks * self.span // geometry.lanes + geometry.tail_words
        fits = words <= geometry.bank_words and chunks < self._most_chunks
        return geometry.tail_keys > 1 and left == GROUP and chunks > 0 and fits

    @cached_property
    def channels(self) -> int:
        """The channels of a head that the banks hold at a time, in whole words."""
        geometry = self.geometry
        chunks = min(geometry.bank_words // (self.span // geometry.lanes) + self.tail, self._most_chunks)
        return even_size(self.head_width, chunks * geometry.width, geometry.width)

    @property
    def is_whole(self) -> bool:
        """Whether a head fits the banks. If not, its keys and values are read for each piece of queries."""
        return self.head_width <= self.channels

    @property
    def keys_stay(self) -> bool:
        """In the banks, with the values, for all queries."""
        return self.is_whole and self.blocks == 1

    @property
    def held_channels(self) -> int:
        """Those whose sums are held for a query. A wider head takes its scores again for the others."""
        pieces = self._sums_words // ceil_div(self.channels, self.geometry.vector_width)
        return self.head_width if self.blocks == 1 else min(self.head_width, pieces * self.channels)

    @cached_property
    def held_rows(self) -> int:
        geometry = self.geometry
        most = geometry.held_rows if self.is_whole else self._most_rows
        most = min(most, geometry.shape(Buffer.OPERANDS).words // (self.channels // geometry.width))
        words = ceil_div(min(self.channels, self.head_width), geometry.vector_width)
        words *= ceil_div(self.held_channels, self.channels)
        return most if self.blocks == 1 else min(most, self._sums_words // words)

    @property
    def rows(self) -> int:
        """Of a piece."""
        return min(self.held_rows, self._most_rows)

    @property
    def _most_rows(self) -> int:
        geometry = self.geometry
        scores = geometry.tile * (geometry.score_tiles if self.masked else 1)
        channels = round_up(self.channels, geometry.result_width)
        return min(geometry.tile_rows, scores // self.span, geometry.tile // channels)

    @property
    def _most_chunks(self) -> int:
        geometry = self.geometry
        return min(
            geometry.shape(Buffer.OPERANDS).words, min(geometry.tile, MAX_TILE_COLUMNS) // geometry.width
        )

    @property
    def _sums_words(self) -> int:
        shape = self.geometry.shape(Buffer.ADDEND)
        return shape.parts * shape.words
