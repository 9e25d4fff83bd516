"""The on-chip buffers and their sizes.

Each buffer is a ring of parts. An instruction that writes a buffer takes its next part, and one
that reads it gets the newest, so programs hold no on-chip addresses and double buffering is free.
"""

import enum
import math
from dataclasses import dataclass, replace

from disc.numbers import formats
from disc.numbers.formats import GROUP, KEY_BLOCK, REAL_BITS

INDEX_BITS = formats.MAX_TOKENS.bit_length() - 1
INDEX_BYTES = 4

PRODUCT_BITS = 16
PRODUCT_SHIFT_BITS = 3  # P·V shifts a product by the probability's and the value's exponents
MAX_TILE_ROWS = 256
MAX_TILE_COLUMNS = 1024
MAX_HELD_TILES = 4
MAX_SHARED_WORDS = 1023
INSTRUCTION_BYTES = 16
FETCH_INSTRUCTIONS = 16
PLANES = 8 // formats.SLICE_BITS
"""Slices that a multiplier takes in a cycle."""
_SHORT_HEAD = 32
_FAIR_TILE = 1024  # with less, the weights are read too often
_DEEP_TILE = 8  # words, beyond which a few more gain little
_HELD_SHARE = 1 / 40  # of the memory, that holding more queries may take
_EVEN_ROWS = 32  # masked queries, over which the lanes' loads even out
_SCORE_SHARE = 1 / 10  # of the memory, that room for more of their scores may take
_HELD_ROW_BITS = 2 * formats.SCORE_BITS + formats.TOTAL_BITS  # a query's peak, cutoff and total


class Buffer(enum.StrEnum):
    OPERANDS = enum.auto()
    BANKS = enum.auto()
    KEYS = enum.auto()
    MASKS = enum.auto()
    INDICES = enum.auto()
    SCALE = enum.auto()
    BIAS = enum.auto()
    FACTOR = enum.auto()
    SOURCE = enum.auto()
    ADDEND = enum.auto()
    RESULTS = enum.auto()
    OUT = enum.auto()
    SUMS = enum.auto()
    """The accumulators. Unless they are loaded from memory, the array uses both parts as one."""
    PREVIOUS = enum.auto()
    PEAKS = enum.auto()


@dataclass(frozen=True)
class BufferShape:
    words: int
    """In each part; for BANKS, in each part of each lane."""
    bits: int
    parts: int = 2


@dataclass(frozen=True)
class Geometry:
    lanes: int
    width: int
    vector_width: int
    weight_batch: int
    """Neighbouring banks that a load of weights writes at once."""
    slack: int
    sparse: bool
    slicing: bool
    sar: bool
    tile: int
    """The most elements that one instruction of the array or the vector unit makes."""
    bank_words: int
    bank_parts: int
    held_tiles: int = 1
    score_tiles: int = 1
    """Those that the accumulators hold. Masked attention uses all, since its scores do not leave them."""
    multicore: bool = False
    vector_fold: int = 1
    """The cycles in which the vector unit takes a word, a piece in each."""
    lockstep: bool = False
    dsp: bool = True
    single_port: bool = False

    @staticmethod
    def smallest(
        lanes: int, width: int, vector_width: int, bus_bytes: int, slack: int, **switches: bool
    ) -> "Geometry":
        """Room for one query's scores against one block of keys, and for one word of each key."""
        # One part of SUMS must hold those scores for SAR, and a row for each plane for slicing.
        if switches["slicing"]:
            tile = max(KEY_BLOCK, PLANES * max(lanes, vector_width))
        else:
            tile = KEY_BLOCK * (1 + switches["sar"])
        sizes = {"tile": tile, "bank_words": KEY_BLOCK // lanes, "bank_parts": 2}
        return Geometry(
            lanes, width, vector_width, 2 if bus_bytes >= 2 * width else 1, slack, **sizes, **switches
        )

    def grown_to(self, memory: int) -> "Geometry":
        """The largest tile that leaves the banks a fair share of `memory`; the banks take the rest."""
        best = self
        # Keys that do not fit are read again for every tile of queries, so they come before a large tile.
        roomy = replace(self, bank_words=self.key_slots * formats.ceil_div(_SHORT_HEAD, self.width))
        if replace(roomy, tile=max(self.tile, _FAIR_TILE)).total_bytes <= memory:
            best = roomy
        while best.tile < MAX_TILE_ROWS * MAX_TILE_COLUMNS // 2:
            larger = replace(best, tile=2 * best.tile)
            if larger.total_bytes - larger.bank_bytes > 0.75 * memory or larger.total_bytes > memory:
                break
            best = larger
        # With four parts, the next block of keys and values loads while this one is in use.
        for growth in ({"bank_words": max(best.bank_words, 2 * self.key_slots)}, {"bank_parts": 4}):
            if replace(best, **growth).total_bytes <= memory:
                best = replace(best, **growth)
        deeper = replace(best, score_tiles=2)
        is_worthwhile = not best.lockstep and best.tile < _EVEN_ROWS * KEY_BLOCK
        if is_worthwhile and deeper.total_bytes <= min(memory, best.total_bytes + _SCORE_SHARE * memory):
            best = deeper
        most = min(memory, best.total_bytes + _HELD_SHARE * memory)
        while best.held_tiles < MAX_HELD_TILES:
            if (larger := replace(best, held_tiles=2 * best.held_tiles)).total_bytes > most:
                break
            best = larger
        step = max(best.tile_columns // self.lanes, 1)
        while (larger := replace(best, bank_words=best.bank_words + step)).total_bytes <= memory:
            if larger.bank_words > MAX_SHARED_WORDS:
                break
            best = larger
        return best

    @property
    def vector_elements(self) -> int:
        """In a piece."""
        return self.vector_width // self.vector_fold

    @property
    def result_width(self) -> int:
        """Elements in a word of RESULTS. A row's `pitch` counts these words."""
        return max(self.lanes, self.vector_width)

    @property
    def piece_width(self) -> int:
        """Elements of P·V reduced in a cycle: what divides both a lane's word and one of RESULTS."""
        return math.gcd(self.width, self.result_width)

    @property
    def pieces(self) -> int:
        return self.width // self.piece_width

    @property
    def shortest_mix(self) -> int:
        """The cycles in which a lane queues a job's sums."""
        return 1 if self.lockstep else self.pieces

    @property
    def tile_rows(self) -> int:
        square = 1 << (self.tile.bit_length() - 2) // 2
        return min(square, self.tile // self.result_width, MAX_TILE_ROWS)

    @property
    def held_rows(self) -> int:
        """The queries whose indices, masks and softmax states stay on the chip while the keys pass."""
        return self.held_tiles * self.tile_rows

    @property
    def tile_columns(self) -> int:
        return self.tile // self.tile_rows

    @property
    def tile_chunks(self) -> int:
        """Words of each operand row that a full tile of weights covers."""
        most = max(self.bank_words * self.lanes // self.tile_columns, 1)
        return most if most < _DEEP_TILE else 1 << most.bit_length() - 1

    def lanes_in_word(self, bits: int) -> int:
        """The lanes whose accumulators one word of a transfer covers, at so many `bits` each."""
        return min(self.lanes, self.vector_width * REAL_BITS // bits)

    @property
    def buffers(self) -> list[Buffer]:
        """Those that the device has."""
        absent = {Buffer.PREVIOUS: not self.slicing, Buffer.PEAKS: not self.sar}
        absent |= dict.fromkeys((Buffer.MASKS, Buffer.INDICES), not self.sparse)
        return [buffer for buffer in Buffer if not absent.get(buffer)]

    @property
    def key_slots(self) -> int:
        """Keys of one block in each bank."""
        return KEY_BLOCK // self.lanes

    @property
    def tail_keys(self) -> int:
        """The keys whose tails, of GROUP channels each, share a word of a bank. If 1, there are no tails."""
        return min(1 << (self.width // GROUP).bit_length() - 1, self.key_slots)

    @property
    def tail_words(self) -> int:
        """Those at the start of a part of a bank that hold a block's tails."""
        return self.key_slots // self.tail_keys

    @property
    def operand_bits(self) -> int:
        return self.width // GROUP * (8 * GROUP + formats.GROUP_EXPONENT_BITS)

    @property
    def partial_bits(self) -> int:
        """Of one lane's share of one element of P·V."""
        return PRODUCT_BITS + 2**PRODUCT_SHIFT_BITS - 1 + int(math.log2(self.key_slots))

    @property
    def cached_instructions(self) -> int:
        return min(max(self.tile // 16, 64), 256)

    def shape(self, buffer: Buffer) -> BufferShape:
        vector_bits = self.vector_width * REAL_BITS
        match buffer:
            case Buffer.OPERANDS:
                return BufferShape(self.tile_rows * self.tile_chunks, self.operand_bits)
            case Buffer.PREVIOUS:
                return BufferShape(self.tile_rows * self.tile_chunks, self.operand_bits)
            case Buffer.PEAKS:
                return BufferShape(min(self.tile_rows, formats.MASK_BLOCK), formats.SCORE_BITS)
            case Buffer.SUMS if self.slicing:
                return BufferShape(self.score_tiles * self.tile, formats.CARRIED_BITS)
            case Buffer.SUMS:
                return BufferShape(self.score_tiles * self.tile // 2, formats.SUM_BITS)
            case Buffer.BANKS:
                return BufferShape(self.bank_words, self.operand_bits, self.bank_parts)
            case Buffer.KEYS:
                return BufferShape(1, KEY_BLOCK)
            case Buffer.MASKS:
                return BufferShape(self.held_rows, KEY_BLOCK)
            case Buffer.INDICES:
                return BufferShape(self.held_rows, INDEX_BITS)
            case Buffer.SCALE | Buffer.BIAS | Buffer.FACTOR:
                return BufferShape(self.tile_columns // self.vector_width, vector_bits)
            case Buffer.SOURCE | Buffer.ADDEND | Buffer.RESULTS | Buffer.OUT:
                return BufferShape(self.tile // self.vector_width, vector_bits)

    def buffer_bytes(self, buffer: Buffer) -> int:
        shape = self.shape(buffer)
        copies = {Buffer.BANKS: self.lanes, Buffer.INDICES: 2}.get(buffer, 1)
        return math.ceil(copies * shape.parts * shape.words * shape.bits / 8)

    @property
    def bank_bytes(self) -> int:
        return self.buffer_bytes(Buffer.BANKS)

    @property
    def total_bytes(self) -> int:
        """The buffers, the lanes' queues, the rows' scalars and the instruction cache."""
        own, shared = self.key_slots + 40, self.operand_bits + 32 + self.width * self.partial_bits
        queues = self.slack * (self.lanes * own + shared * (1 if self.lockstep else self.lanes))
        scalars = self.tile_rows * 184 + self.held_rows * _HELD_ROW_BITS
        instructions = self.cached_instructions + FETCH_INSTRUCTIONS * self.sar
        others = (queues + scalars) // 8 + instructions * INSTRUCTION_BYTES
        return sum(map(self.buffer_bytes, self.buffers)) + others
