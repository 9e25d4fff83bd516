"""FMDQ's quantiser: differences, their widths, and the slices that exist."""

from itertools import pairwise
from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, Buffer, Geometry
from disc.numbers.formats import GROUP, SLICE_BITS
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.array.layouts import MOST_SLICES
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.trees import tree

_DIFFERENCE = signed(MOST_SLICES * SLICE_BITS)


def _word_layout(geometry: Geometry) -> data.StructLayout:
    """Where a word of differences comes from."""
    return data.StructLayout({"valid": 1, "row": range(geometry.tile_rows), "ends_chunk": 1, "narrow": 1})


def difference_latency(geometry: Geometry) -> int:
    return 4 + geometry.single_port


class Differences(wiring.Component):
    """For each chunk, for each row: operands − previous, and the largest one's `top` slice, if `nonzero`.

    Exponents are at most COARSE_LIMIT. `command` holds from `start` to the end.
    Latency: `difference_latency` from `start`. Throughput: a word each cycle.
    Back-pressure: everything holds while `advance` is low. Twin: `disc.numbers.differences`.
    """

    command: Any
    start: Signal
    advance: Signal
    running: Signal
    operands: Any
    previous: Any
    word: Any
    values: Any
    nonzero: Signal
    top: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "command": In(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "start": In(1),
                "advance": In(1),
                "running": Out(1),
                "operands": Out(ports.buffer_read(geometry, Buffer.OPERANDS)),
                "previous": Out(ports.buffer_read(geometry, Buffer.PREVIOUS)),
                "word": Out(_word_layout(geometry)),
                "values": Out(_DIFFERENCE).array(geometry.width),
                "nonzero": Out(1),
                "top": Out(range(MOST_SLICES)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        addressed = self._walk(m)
        stages = [addressed]
        stages += [
            Signal.like(addressed, name=f"stage_{n}") for n in range(difference_latency(self._geometry) - 2)
        ]
        m.d.comb += self.running.eq(Cat(each.valid for each in (*stages, self.word)).any())
        moves, words = self.advance & self.running, [self.operands.data, self.previous.data]
        if self._geometry.single_port:  # the choice between a buffer's RAMs leaves no time to subtract
            words = [register(m, each, "word", moves) for each in words]

        def element(word: Value, index: int) -> Value:
            group = data.View(ports.operand_layout(self._geometry.width), word)[index // GROUP]
            return group["values"][index % GROUP] << group.exponent[:3]

        differences = [
            Signal(_DIFFERENCE, name=f"difference_{n}", reset_less=True) for n in range(len(self.values))
        ]
        # Flipping the negative values leaves the bits that two's complement needs below its sign.
        below_sign = wire(
            m, tree([each.as_unsigned() ^ each[-1].replicate(len(each)) for each in differences], or_), "bits"
        )
        with m.If(moves):
            m.d.sync += [later.eq(earlier) for earlier, later in pairwise([*stages, self.word])]
            for index, (difference, value) in enumerate(zip(differences, self.values, strict=True)):
                m.d.sync += difference.eq(element(words[0], index) - element(words[1], index))
                m.d.sync += value.eq(difference)
            m.d.sync += [self.nonzero.eq(tree(differences, or_).any()), self.top.eq(0)]
            for position in range(1, MOST_SLICES):
                with m.If(below_sign[position * SLICE_BITS - 1 :].any()):
                    m.d.sync += self.top.eq(position)
        return m

    def _walk(self, m: Module) -> Any:
        command, chunks = self.command, self.command.instruction.chunks
        word: Any = Signal(_word_layout(self._geometry))
        valid = Signal()
        row = Signal.like(command.rows)
        chunk = Signal.like(chunks)
        address = Signal.like(self.operands.address)
        m.d.comb += [
            word.valid.eq(valid),
            word.row.eq(row),
            word.ends_chunk.eq(row + 1 >= command.rows),
            word.narrow.eq(chunk + 1 >= chunks),
        ]
        for port, part in ((self.operands, command.part.operands), (self.previous, command.part.previous)):
            m.d.comb += [port.enable.eq(valid & self.advance), port.part.eq(part), port.address.eq(address)]
        with m.If(self.start):
            m.d.sync += [valid.eq(1), row.eq(0), chunk.eq(0), address.eq(0)]
        with m.Elif(valid & self.advance):
            m.d.sync += [row.eq(row + 1), address.eq(address + chunks)]
            with m.If(word.ends_chunk):
                m.d.sync += [row.eq(0), chunk.eq(chunk + 1), address.eq(chunk + 1), valid.eq(~word.narrow)]
        return word


def set_layout(geometry: Geometry) -> data.StructLayout:
    """The slices that meet a weight word together; see `Runs`. The operand holds them, plane 0's lowest."""
    return data.StructLayout(
        {
            "count": range(PLANES + 1),
            "joins": PLANES - 1,  # whether each plane's token goes on in the plane above
            "below": geometry.width,  # the bits under plane 0's slice
            "position": range(MOST_SLICES),  # of that slice
            "ends": data.ArrayLayout(range(PLANES), PLANES),
            "update": layouts.update_layout(geometry),
        }
    )


class Slicer(wiring.Component):
    """Deals the slices of `Differences` to the planes, and holds each set while all slots' weights pass.

    Slices and planes are both taken from the top. A set ends when it is full, with its chunk, or before a
    second row of the same accumulator column. The next set is gathered meanwhile: a cycle for each slice and
    each word of zeros, and one more.

    Latency: 7 to 11 cycles from `start` to the first `push`. Throughput: a set each `slots` cycles,
    unless gathering takes longer. Back-pressure: none. `command` holds from `start` to the end.
    """

    command: Any
    start: Signal
    running: Signal
    operands: Any
    previous: Any
    push: Signal
    operand: Any
    place: Any
    ragged: Signal
    set: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "command": In(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "start": In(1),
                "running": Out(1),
                "operands": Out(ports.buffer_read(geometry, Buffer.OPERANDS)),
                "previous": Out(ports.buffer_read(geometry, Buffer.PREVIOUS)),
                "push": Out(1),
                "operand": Out(ports.operand_layout(geometry.width)),
                "place": Out(layouts.place_layout(geometry)),
                "ragged": Out(1),
                "set": Out(set_layout(geometry)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, slots = self._geometry, self.command.instruction.slots
        m.submodules.differences = source = Differences(geometry)
        for name in ("operands", "previous"):
            wiring.connect(m, getattr(source, name), wiring.flipped(getattr(self, name)))
        m.d.comb += [source.command.eq(self.command), source.start.eq(self.start)]

        gathered: Any = Signal.like(self.set)
        digits = [Signal(SLICE_BITS * geometry.width, name=f"digits_{plane}") for plane in range(PLANES)]
        closed, ends_chunk, narrow = self._gather(m, source, gathered, digits)

        held: Any = Signal.like(self.set)
        slot = Signal.like(slots)
        first_weight = Signal.like(self.place.bank)
        m.d.comb += [
            self.running.eq(source.running | closed | self.push),
            self.ragged.eq(slot + 1 >= slots),
            self.set.eq(held),
            self.set.update.part.eq(self.command.part.sums),
            self.set.update.slot.eq(slot),
            self.place.bank.eq(first_weight + slot),
            self.place.part.eq(self.command.part.banks),
        ]
        next_weight = Signal.like(first_weight)
        with m.If(self.push):
            m.d.sync += slot.eq(slot + 1)
        with m.If(self.push & self.ragged):
            m.d.sync += [self.push.eq(0), held.count.eq(0), held.update.eq(0)]
        hands_over = closed & (~self.push | self.ragged)
        m.d.comb += self.place.narrow.eq(register(m, narrow, "was_narrow", hands_over))
        with m.If(hands_over):
            m.d.sync += [
                self.push.eq(gathered.count != 0),
                held.eq(gathered),
                slot.eq(0),
                first_weight.eq(next_weight),
                next_weight.eq(next_weight + Mux(ends_chunk, slots, 0)),
                *(each.eq(0) for each in (gathered, closed, ends_chunk, *digits)),
            ]
            for index in range(geometry.width):
                value = Cat(plane.word_select(index, SLICE_BITS) for plane in digits)
                m.d.sync += self.operand[index // GROUP]["values"][index % GROUP].eq(value)
        with m.If(self.start):
            m.d.sync += next_weight.eq(0)
        return m

    def _gather(self, m: Module, source: Differences, gathered: Any, digits: list[Signal]) -> list[Signal]:
        """Add a slice to `gathered` each cycle until it is `closed`."""
        closed = Signal()
        ends_chunk = Signal()
        narrow = Signal()
        word, rows = source.word, gathered.update.rows
        begun, following = Signal(), Signal(range(MOST_SLICES))
        position = wire(m, Mux(begun, following, source.top), "position")
        column, quad = word.row[:2], word.row[2:]
        exists = wire(m, word.valid & source.nonzero, "exists")
        last = wire(m, position == 0, "last")
        collides = wire(m, exists & rows[column].used & (rows[column].quad != quad), "collides")
        m.d.comb += source.advance.eq(~word.valid | ~closed & ~collides & last)
        taken = [wire(m, (Cat(0, v) >> Cat(0, position))[: 1 + SLICE_BITS], "slice") for v in source.values]

        with m.If(~closed & collides):
            m.d.sync += closed.eq(1)
        with m.Elif(~closed & word.valid):
            m.d.sync += [begun.eq(~last), following.eq(position - 1), narrow.eq(word.narrow)]
            with m.If(last & word.ends_chunk):
                m.d.sync += [closed.eq(1), ends_chunk.eq(1)]
            with m.If(exists):
                m.d.sync += gathered.count.eq(gathered.count + 1)
                for index, plane in enumerate(reversed(range(PLANES))):
                    with m.If(column == index):
                        m.d.sync += [rows[index].used.eq(1), rows[index].quad.eq(quad)]
                        m.d.sync += gathered.ends[index].eq(~gathered.count)
                    with m.If(gathered.count == index):
                        m.d.sync += digits[plane].eq(Cat(each[1:] for each in taken))
                        if plane:
                            m.d.sync += gathered.joins[plane - 1].eq(~last)
                        else:
                            m.d.sync += [closed.eq(1), gathered.position.eq(position)]
                            m.d.sync += gathered.below.eq(Cat(each[0] for each in taken))
        return [closed, ends_chunk, narrow]
