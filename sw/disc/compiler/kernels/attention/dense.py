"""Attention: some queries of a head are held on the chip while all blocks of keys pass.

Their softmax states and unnormalised sums never leave it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from disc.compiler.assembly.assembler import Span, Value, even_size
from disc.compiler.assembly.barriers import Tokens
from disc.compiler.assembly.emitter import Emitter, Rows, one_row
from disc.compiler.kernels.attention.block_masks import BlockMask
from disc.compiler.keys import KeyPlacement
from disc.compiler.memory import Matrix
from disc.compiler.planning.attention import Plan
from disc.compiler.tiling import AttentionTiling
from disc.config import Config
from disc.isa import instructions as isa
from disc.numbers.formats import KEY_BLOCK, ceil_div, round_up


@dataclass(frozen=True)
class AttentionLayer:
    """Attention in one step. Its masks have the rows of each group together."""

    config: Config
    """With the hash to use."""
    mode: str
    """As `AttentionWork.mode`."""
    plan: Plan
    query: Matrix | None
    """Absent on `replay`, as `key` is."""
    key: Matrix | None
    value: Matrix
    result: Matrix
    heads: int
    group_count: int
    strided: bool
    """Whether a group takes every `group_count`-th row, and not a run of rows."""
    shift: int
    limit: int
    octaves: int
    """By which the result is scaled down."""
    occupied: tuple[Matrix, ...]
    """The masks of the places that hold a key: for the first block, and for the last if that differs."""
    repeated: bool = False
    """Whether an earlier step has counted the scores."""
    masks: Matrix | None = None
    """ST's, with a row for each head, block of keys and query."""
    spilled: Matrix | None = None
    """On `record`, the scores of each core's held queries, kept until their totals are known."""
    log_threshold: int = 0
    block_mask: BlockMask | None = None

    @property
    def queries(self) -> int:
        """Of one group, as `keys`."""
        return self.result.rows // self.group_count

    @property
    def keys(self) -> int:
        return self.value.rows // self.group_count

    @property
    def tiling(self) -> AttentionTiling:
        return AttentionTiling(
            self.config.geometry, self.value.width // self.heads, self.keys, self.mode == "masked"
        )


class FullAttention:
    """Over all pairs. The methods' kinds of attention change some of its steps."""

    _SCORE, _MIX = isa.SCORE, isa.MIX

    def __init__(self, code: Emitter, layer: AttentionLayer) -> None:
        self._code, self._layer, self._tiling = code, layer, layer.tiling
        self._head: Value = 0
        self._group: Value = 0
        self._values = Span(0, self._tiling.head_width)
        """The channels whose sums are held."""
        self._preloaded: Value = 0
        """1 until the first held queries are done, if their keys and values were loaded ahead."""
        self._enter(0, True, self._tiling.blocks == 1)

    @contextmanager
    def running(self, tokens: Tokens) -> Iterator[None]:
        """Wraps the calls of `emit`. `tokens` are all of one group's queries."""
        code, layer = self._code, self._layer
        self._tokens = tokens
        if len(layer.occupied) == 1:
            code.load(isa.LOAD_KEYS, layer.occupied[0], one_row(0))
        code.reading(layer.key, layer.value)
        # A short attention cannot hide its first keys and values, so they load while the queries are made.
        preloads = code.alone and layer.key is not None and self._tiling.keys_stay
        for matrix in filter(None, (layer.key, layer.value)) if preloads else ():
            self._load_banks(matrix, one_row(0), self._whole)
        # Overtaking puts a barrier after each head's first tile. After its only one, that stalls the keys.
        overtakes = layer.group_count == 1 and not (preloads and tokens.listed)
        code.reading(layer.query, tokens=tokens if overtakes else None, rows=layer.plan.held_rows)
        with code.variable(1) if preloads else nullcontext(0) as self._preloaded:
            yield

    def emit(self, head: Value, group: Value, share: Tokens) -> None:
        self._head, self._group = head, group
        code, tiling = self._code, self._tiling
        size = share.count if isinstance(share.count, int) else share.typical
        self._piece_rows = self._even_piece(
            size and ceil_div(size, share.members.count if share.members else 1)
        )
        for rows in self._held(share):
            if tiling.is_whole and self._layer.query:
                code.load(isa.LOAD_OPERANDS, self._own(self._layer.query), rows, self._in_head(self._whole))
            for self._values in code.spans(tiling.head_width, tiling.held_channels, ends=True):
                self._pass(rows)
            self._values = self._whole
            self._release(rows)
            if not isinstance(self._preloaded, int):
                code.assign(self._preloaded, 0)

    def _even_piece(self, queries: int | None) -> int:
        held = self._layer.plan.held_rows
        return even_size(even_size(queries or held, held), self._tiling.rows)

    def _held(self, share: Tokens) -> Iterator[Rows]:
        return self._code.row_tiles(
            share, self._layer.plan.held_rows, stored=(self._tokens, self._piece_rows)
        )

    def _pass(self, rows: Rows) -> None:
        for _ in self._blocks(0, self._tiling.blocks):
            self._load_block(rows)
            for piece in self._pieces(rows):
                self._attend(piece)

    def _release(self, rows: Rows) -> None:
        """After the held queries' results."""

    def _blocks(self, start: int, stop: int) -> Iterator[None]:
        """Enter each in turn. The first and the last of all are emitted apart."""
        count = self._tiling.blocks
        for low, high in pairwise(sorted({start, stop, *(at for at in (1, count - 1) if start < at < stop)})):
            for index in self._code.count(low, high):
                self._enter(index, low == 0, high == count)
                yield

    def _enter(self, block: Value, first: bool, last: bool) -> None:
        keys = self._layer.keys
        size = (keys - 1) % KEY_BLOCK + 1 if last else KEY_BLOCK
        self._block, self._keys = block, Span(block * KEY_BLOCK, size, first, last)
        self._placement = KeyPlacement(self._layer.config, size, keys)

    def _load_block(self, rows: Rows, values: bool = True) -> None:
        """The values follow the keys, so a score finds those at age 1."""
        code, layer, keys = self._code, self._layer, self._keys
        if len(layer.occupied) > 1 and (keys.first or keys.last):
            code.load(isa.LOAD_KEYS, layer.occupied[keys.last], one_row(0))
        self._age = int(self._tiling.is_whole and (values or self._tiling.keys_stay))
        if layer.key and self._tiling.is_whole and (values or not self._tiling.keys_stay):
            with self._unless_staying(rows):
                self._load_banks(layer.key, rows, self._whole)
        self._load_masks(rows)
        if values and self._tiling.is_whole:
            with self._unless_staying(rows):
                self._load_banks(layer.value, rows, self._whole)

    def _unless_staying(self, rows: Rows) -> AbstractContextManager[None]:
        return self._code.unless_below(0, rows.start + self._preloaded if self._tiling.keys_stay else 0)

    def _load_masks(self, rows: Rows) -> None:
        """Those of the held queries for this block."""

    def _pieces(self, rows: Rows) -> Iterator[Rows]:
        if self._is_one_piece:
            return iter([rows])
        return (rows.piece(*each) for each in self._code.pieces(rows.count, self._piece_rows))

    @property
    def _is_one_piece(self) -> bool:
        return self._layer.plan.held_rows <= self._piece_rows or not self._tiling.is_whole

    def _attend(self, piece: Rows) -> None:
        self._score(piece)
        self._mix(piece)

    def _score(self, piece: Rows, export: bool = False, **fields: Any) -> None:
        code, layer, tiling = self._code, self._layer, self._tiling
        assert layer.query and layer.key
        for channels in code.spans(tiling.head_width, tiling.channels, ends=True):
            if not tiling.is_whole:
                code.load(isa.LOAD_OPERANDS, self._own(layer.query), piece, self._in_head(channels))
                self._load_banks(layer.key, piece, channels)
            ends = {"first": channels.first, "last": channels.last, "export": export and channels.last}
            first_word = piece.held_row * (tiling.channels // code.geometry.width) if tiling.is_whole else 0
            self._multiply(self._SCORE, piece, channels, address=first_word, age=self._age, **ends, **fields)

    def _mix(self, piece: Rows, **fields: Any) -> None:
        code, layer, tiling, keys = self._code, self._layer, self._tiling, self._keys
        row_words = ceil_div(min(tiling.channels, tiling.head_width), code.geometry.vector_width)
        for part in code.spans(self._values.size, tiling.channels, ends=True):
            channels = Span(self._values.start + part.start, part.size)
            if not tiling.is_whole:
                self._load_banks(layer.value, piece, channels)
            pitch = self._pitch(round_up(part.size, code.geometry.width))
            self._multiply(
                self._MIX, piece, part, pitch=pitch, last=part.last and self._values.first, **fields
            )
            if part.first:
                self._weigh(piece)
            first_word = (part.start // tiling.channels * layer.plan.held_rows + piece.held_row) * row_words
            ends = {"first": keys.first, "last": keys.last, "address": first_word if tiling.blocks > 1 else 0}
            code.vector(isa.MERGE, piece, part, pitch=pitch, limit=layer.limit, **ends)
            if keys.last:
                code.store(self._own(layer.result), piece, self._in_head(channels))

    def _weigh(self, piece: Rows, **fields: Any) -> None:
        first, octaves = self._keys.first, self._layer.octaves
        self._code.queue(
            isa.WEIGH, piece.count, held_row=piece.held_row, first=first, octaves=octaves, **fields
        )

    def _multiply(self, instruction: isa.Instruction, piece: Rows, channels: Span, **fields: Any) -> None:
        layer, tail, width = self._layer, self._tiling.tail, self._code.geometry.width
        usual = {
            "chunks": ceil_div(channels.size, width) - tail,
            "tail": tail,
            "spare_width": 0 if tail else -channels.size % width,
            "slots": self._placement.slots,
            "shift": layer.shift,
            "repeat": layer.repeated or not self._values.first,
        }
        self._code.queue(instruction, piece.count, **usual | self._masking(piece) | fields)

    def _masking(self, piece: Rows) -> dict[str, Any]:
        """The fields by which a score and a mix find their masks."""
        return {}

    def _load_banks(self, matrix: Matrix, rows: Rows, channels: Span) -> None:
        keys, fields = Rows(self._keys.start, self._keys.size), self._placement.load_fields
        self._code.load(
            isa.LOAD_HASHED,
            self._own(matrix),
            keys,
            self._in_head(channels),
            tail=self._tiling.tail,
            sharers=rows.sharers,
            **fields,
        )

    def _own(self, matrix: Matrix) -> Matrix:
        """The group's rows."""
        layer = self._layer
        if layer.strided:
            return replace(matrix.from_row(self._group), stride=matrix.stride * layer.group_count)
        return matrix.from_row(self._group * layer.queries)

    @property
    def _whole(self) -> Span:
        return Span(0, self._tiling.head_width)

    def _in_head(self, channels: Span) -> Span:
        return Span(self._head * self._tiling.head_width + channels.start, channels.size)

    def _pitch(self, columns: int) -> int:
        return ceil_div(columns, self._code.geometry.result_width)
