"""Where each word of a row lies among the beats on the bus.

Both directions keep the latest beats in a ring of registers. The bus side moves whole beats, and
the buffer side moves a word at any byte through one rotator. The two sides run on their own, so a
row costs the larger of its beats and its words, not their sum.

The ring's bytes also form lines, each as long as the widest word. A word has at most one byte in each
*lane* of those lines, so the rotator is only as wide as a line.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from disc.isa.words import MASK_BYTES
from disc.numbers.formats import ceil_div
from disc_hw.dma.rows import ROW_BYTES_BITS
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.skid import skid

_WHOLE_BYTES = MASK_BYTES // 2  # the loader joins a mask's halves itself


@dataclass(frozen=True)
class BeatRing:
    """The sizes of a ring for words of at most `word_bytes`. A wider word passes as so many `pieces`."""

    bus_bytes: int
    word_bytes: int
    pieces: int = 1

    @staticmethod
    def for_reading(bus_bytes: int, widest: int) -> "BeatRing":
        """Pieces of two beats keep up with the bus, and need a far smaller rotator than a word of many."""
        piece = min(widest, max(2 * bus_bytes, _WHOLE_BYTES))
        return BeatRing(bus_bytes, piece, ceil_div(widest, piece))

    @property
    def offset_bits(self) -> int:
        return exact_log2(self.bus_bytes)

    @property
    def touched(self) -> int:
        """The most beats that one word can touch."""
        return ceil_div(self.word_bytes - 1, self.bus_bytes) + 1

    @property
    def slot_bits(self) -> int:
        """Room for one word's beats, and for one more that is on the move."""
        return ceil_log2(self.touched + 1)

    @property
    def slots(self) -> int:
        return 1 << self.slot_bits

    @property
    def count_bits(self) -> int:
        """Beats are counted modulo twice the slots, which tells a full ring from an empty one."""
        return self.slot_bits + 1

    @property
    def lane_bits(self) -> int:
        return ceil_log2(self.word_bytes)

    @property
    def lanes(self) -> int:
        return 1 << self.lane_bits

    def turns(self, start: Value) -> tuple[Value, Value]:
        """The lane in which a word starts, as a sum of two, for a rotation in two cycles."""
        fine = max(self.lane_bits - 2, 0)
        return Cat(Const(0, fine), start[fine : self.lane_bits]), start[:fine]

    def beats_between(self, earlier: Value, later: Value) -> Value:
        return (later - earlier)[: self.count_bits]

    def cut_short(self, word: Value, size: Value) -> Value:
        """`word` with zeros from byte number `size` on."""
        ones = Const((1 << 8 * self.word_bytes) - 1, 8 * self.word_bytes)
        return word & ones >> in_bits((self.word_bytes - size)[: len(size)])


def in_bits(size: Value) -> Value:
    return Cat(Const(0, 3), size)


def rotated_down(line: Value, size: Value) -> Value:
    """By so many bytes."""
    return (line.replicate(2) >> in_bits(size))[: len(line)]


def rotated_up(line: Value, size: Value) -> Value:
    return (line.replicate(2) << in_bits(size))[len(line) : 2 * len(line)]


def span_layout(ring: BeatRing, tag: ShapeLike) -> data.StructLayout:
    """A `row_layout` with only its address's place in a beat."""
    return data.StructLayout(
        {
            "offset": ring.offset_bits,
            "bytes": ROW_BYTES_BITS,
            "word_bytes": range(ring.pieces * ring.word_bytes + 1),
            "last": 1,
            "tag": tag,
        }
    )


def to_span(span: Any, row: Any) -> list[Any]:
    """The assignments that make a `span_layout` of a `row_layout`."""
    copies = [span[name].eq(row[name]) for name in ("bytes", "word_bytes", "last", "tag")]
    return [span.offset.eq(row.address[: len(span.offset)]), *copies]


def cut_layout(ring: BeatRing, tag: ShapeLike) -> data.StructLayout:
    """A word or a piece. It touches the beats before number `reach`; later ones, none before `passed`."""
    return data.StructLayout(
        {
            "start": ring.slot_bits + ring.offset_bits,
            "bytes": range(ring.word_bytes + 1),
            "reach": ring.count_bits,
            "passed": ring.count_bits,
            "piece": range(ring.pieces),
            "ends_word": 1,
            "ends_row": 1,
            "last": 1,
            "tag": tag,
        }
    )


class Cutter(wiring.Component):
    """Cuts rows into words, or their pieces. Each row starts in a new beat.

    Latency: 2 cycles. Throughput: one each cycle, across rows too. Back-pressure: `o` holds.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, ring: BeatRing, tag: ShapeLike) -> None:
        self._ring = ring
        super().__init__(
            {
                "i": In(stream.Signature(span_layout(ring, tag))),
                "o": Out(stream.Signature(cut_layout(ring, tag))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ring = self._ring
        row: Any = self.i.payload
        cut: Any = Signal.like(self.o.payload)
        waiting: Any = self.o.signature.create()
        busy = Signal()
        start = Signal(ring.count_bits + ring.offset_bits)
        last, tag = (
            Signal(len(Value.cast(row[name])), name=name, reset_less=True) for name in ("last", "tag")
        )
        word_bytes = Signal(range(ring.word_bytes + 1), reset_less=True)
        # `spare` is a word's size less what remains of the row, of which `remaining` has the low bits.
        spare = Signal(signed(ROW_BYTES_BITS + 1), reset_less=True)
        remaining = Signal.like(word_bytes)

        ends_row = ~spare[-1]
        size = Signal(len(cut.bytes))
        end = Signal.like(start)
        reach = Signal(ring.count_bits)
        free = skid(m, busy, cut.as_value(), waiting)
        m.d.comb += [
            size.eq(Mux(ends_row, remaining, word_bytes)),
            end.eq(start + size),
            reach.eq(end[ring.offset_bits :] + end[: ring.offset_bits].any()),
            self.i.ready.eq(~busy | free & ends_row),
            cut.start.eq(start),
            cut.bytes.eq(size),
            cut.reach.eq(reach),
            cut.passed.eq(Mux(ends_row, reach, end[ring.offset_bits :])),
            cut.ends_row.eq(ends_row),
            cut.last.eq(ends_row & last),
            cut.tag.eq(tag),
            waiting.ready.eq(self.o.ready | ~self.o.valid),
        ]
        with m.If(waiting.ready):
            m.d.sync += self.o.valid.eq(waiting.valid)
            with m.If(waiting.valid):
                m.d.sync += Value.cast(self.o.payload).eq(waiting.payload)
        fresh = self.i.ready
        next_bytes, ends_word = self._count_pieces(m, cut.piece, word_bytes, free | ~busy)
        m.d.comb += cut.ends_word.eq(ends_word | ends_row)
        owed = Mux(fresh, ~Cat(row.bytes, 0), spare.as_unsigned())
        with m.If(free | ~busy):
            m.d.sync += [
                start.eq(end),
                spare.eq((Cat(1, owed) + Cat(fresh, next_bytes))[1:]),
                word_bytes.eq(next_bytes),
                remaining.eq(remaining - word_bytes),
            ]
        with m.If(self.i.ready):
            m.d.sync += [
                busy.eq(self.i.valid),
                start.eq(Cat(row.offset, Mux(busy, reach, start[ring.offset_bits :]))),
                remaining.eq(row.bytes),
                last.eq(row.last),
                tag.eq(row.tag),
            ]
        return m

    def _count_pieces(self, m: Module, piece: Value, size: Value, advance: Value) -> tuple[Value, Value]:
        """The size of the next piece, were its row to go on; and whether this one, of `size`, ends a word."""
        row: Any = self.i.payload
        fresh, most = self.i.ready, self._ring.word_bytes
        if self._ring.pieces == 1:
            return wire(m, Mux(fresh, row.word_bytes, size), "next_bytes"), Const(1)
        whole = register(m, row.word_bytes, "whole_bytes", fresh)
        number, later = Signal(len(piece), reset_less=True), Signal.like(whole, name="later_bytes")
        ends_word = Signal(reset_less=True)
        left = wire(m, Mux(fresh, row.word_bytes, Mux(ends_word, whole, later)), "left_of_word")
        with m.If(advance):
            m.d.sync += [
                number.eq(Mux(fresh | ends_word, 0, number + 1)),
                later.eq(left - most),
                ends_word.eq(left <= most),
            ]
        m.d.comb += piece.eq(number)
        return wire(m, Mux(left <= most, left, most)[: len(size)], "next_bytes"), ends_word
