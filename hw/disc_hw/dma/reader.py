"""The AXI read channels."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.instructions import SHARER_BITS
from disc_hw import axi
from disc_hw.dma.cutter import BeatRing, Cutter, in_bits, rotated_down, span_layout, to_span
from disc_hw.dma.requester import GUARD, fault_of, place_requester
from disc_hw.dma.rows import row_layout
from disc_hw.parts.fifo import Fifo
from disc_hw.parts.pipeline import delay, register, wire


class Reader(wiring.Component):
    """Reads rows at any alignment, and gives them out as words of at most `word_bytes`, filled with zeros.

    A valid `word` comes with its last `piece`, and its whole `data` follows by a cycle.
    It drops a beat with an error and all later ones, and so stops at the row that has `next_tag`.

    Latency: 2 cycles from a row to its request, and 2 from a beat to the word that it completes.
    Throughput: a request, a beat and a word each cycle. Back-pressure: none on `word`.
    """

    rows: stream.Interface
    bus: Any
    word: Any
    guard: Any
    next_tag: Any
    sharers: Signal

    def __init__(self, config: Config, word_bytes: int, tag: ShapeLike) -> None:
        self._config, self._tag = config, tag
        self._ring = BeatRing.for_reading(config.bus_bytes, word_bytes)
        word = {"valid": 1, "piece": 8 * self._ring.word_bytes, "ends_row": 1, "last": 1, "tag": tag}
        word["data"] = 8 * word_bytes
        super().__init__(
            {
                "rows": In(stream.Signature(row_layout(tag))),
                "bus": Out(axi.channels(axi.axi4_signature(config.bus_bits), "ar", "r")),
                "word": Out(wiring.Signature({name: Out(shape) for name, shape in word.items()})),
                "guard": In(GUARD),
                "next_tag": Out(tag),
                "sharers": Out(SHARER_BITS),  # of the request on the bus
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ring, bus = self._ring, self.bus
        requester = place_requester(m, self._config, self.rows.payload, bus, "ar", self.guard)
        m.submodules.awaited = awaited = Fifo(span_layout(ring, self._tag), self._config.bursts)
        m.submodules.cutter = cutter = Cutter(ring, self._tag)
        arrival = bus.rvalid & bus.rready

        wiring.connect(m, awaited.o, cutter.i)
        m.d.comb += [
            self.rows.ready.eq(requester.i.ready & awaited.i.ready),
            requester.i.valid.eq(self.rows.valid & awaited.i.ready),
            awaited.i.valid.eq(self.rows.valid & requester.i.ready),
            *to_span(awaited.i.payload, self.rows.payload),
            requester.bursts.ready.eq(1),
            self.sharers.eq(requester.request.payload.sharers),
            requester.retired.eq(arrival & bus.rlast),
        ]
        failed = Signal()
        error = axi.is_error(bus.rresp)
        m.d.sync += failed.eq(failed | arrival & error)

        beats = [Signal(len(bus.rdata), name=f"beat_{slot}", reset_less=True) for slot in range(ring.slots)]
        arrived = Signal(ring.count_bits)
        passed = Signal(ring.count_bits)
        held = ring.beats_between(passed, arrived)
        m.d.comb += bus.rready.eq(held != ring.slots)
        m.d.sync += arrived.eq(arrived + (arrival & ~error & ~failed))
        for slot, beat in enumerate(beats):
            with m.If(arrival & (arrived[: ring.slot_bits] == slot)):
                m.d.sync += beat.eq(bus.rdata)

        cut: Any = cutter.o.payload
        take = Signal()
        m.d.comb += [
            cutter.o.ready.eq(ring.beats_between(cut.reach, arrived) <= ring.slots),
            take.eq(cutter.o.valid & cutter.o.ready),
        ]
        m.d.sync += self.word.valid.eq(take & cut.ends_word)
        m.d.comb += [
            self.next_tag.eq(cut.tag),
            self.guard.fault.eq(fault_of(failed, requester)),
            self.guard.quiet.eq(requester.quiet & ~self.word.valid),
        ]
        with m.If(take):
            m.d.sync += passed.eq(cut.passed)
        coarse, fine = ring.turns(cut.start)
        line = register(m, rotated_down(self._gather(m, Cat(beats), cut.start), coarse), "turned", take)
        rotated = rotated_down(line, register(m, fine, "turn", take))[: 8 * ring.word_bytes]
        m.d.comb += [
            self.word.piece.eq(ring.cut_short(rotated, register(m, cut.bytes, "size", take))),
            self.word.ends_row.eq(register(m, cut.ends_row, "ends_row", take)),
            self.word.last.eq(register(m, cut.last, "last", take)),
            self.word.tag.eq(register(m, Value.cast(cut.tag), "tag", take)),
        ]
        self._join(m, delay(m, take, 1, "taken", reset=True), register(m, cut.piece, "piece_number", take))
        return m

    def _join(self, m: Module, valid: Value, number: Value) -> None:
        """A word's first piece clears the others."""
        held = []
        for index in range(self._ring.pieces):
            held.append(Signal.like(self.word.piece, name=f"piece_{index}", reset_less=True))
            with m.If(valid & (number == index)):
                m.d.sync += held[-1].eq(self.word.piece)
            with m.If(valid & (number == 0) & (index > 0)):
                m.d.sync += held[-1].eq(0)
        m.d.comb += self.word.data.eq(Cat(held))

    def _gather(self, m: Module, held: Value, start: Value) -> Value:
        """In each lane, the ring's first byte from `start` on."""
        ring = self._ring
        line, everything = start[ring.lane_bits :], Const((1 << 8 * ring.lanes) - 1, 8 * ring.lanes)
        ahead = wire(m, (everything << in_bits(start[: ring.lane_bits]))[: len(everything)], "same_line")
        for bit in range(len(line)):
            odd = wire(m, Mux(line[bit], ahead, 0) | Mux((line + 1)[bit], ~ahead, 0), "odd_lanes")
            lines = [held.word_select(index, len(odd)) for index in range(len(held) // len(odd))]
            pairs = zip(lines[::2], lines[1::2], strict=True)
            held = wire(m, Cat(lower & ~odd | upper & odd for lower, upper in pairs), "lines")
        return held
