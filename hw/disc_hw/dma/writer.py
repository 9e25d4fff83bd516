"""The AXI write channels."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc_hw import axi
from disc_hw.dma.cutter import BeatRing, Cutter, rotated_up, to_span
from disc_hw.dma.requester import BURST, GUARD, fault_of, place_requester
from disc_hw.dma.rows import row_layout
from disc_hw.parts.fifo import Fifo
from disc_hw.parts.pipeline import delay, register, wire

_BURSTS_AHEAD = 8  # of their data; enough to cover the data's longer pipeline


class Writer(wiring.Component):
    """Writes rows at any alignment. It asks `word` for each of their words, of at most `word_bytes`.

    A word is read with `word.enable`, and moves on with a later `word.fetch`, at the latest with the next
    `word.enable`. `word.data` follows that by a cycle, and holds until the next. Bytes outside the rows
    have their strobes off and are zero. `done` pulses after the last response to a command.

    Latency: 2 cycles from a row to its request, 6 to its first beat. Throughput: a request, a word
    and a beat each cycle. Back-pressure: any channel may stall; data does not wait for `awready`.
    """

    rows: stream.Interface
    word: Any
    bus: Any
    done: Signal
    guard: Any

    def __init__(self, config: Config, word_bytes: int, tag: ShapeLike) -> None:
        self._config, self._tag = config, tag
        self._ring = BeatRing(config.bus_bytes, word_bytes)
        word = {
            "enable": Out(1),
            "fetch": Out(1),
            "last": Out(1),
            "tag": Out(tag),
            "data": In(8 * word_bytes),
        }
        super().__init__(
            {
                "rows": In(stream.Signature(row_layout(tag))),
                "word": Out(wiring.Signature(word)),
                "bus": Out(axi.channels(axi.axi4_signature(config.bus_bits), "aw", "w", "b")),
                "done": Out(1),
                "guard": In(GUARD),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        requester = place_requester(m, self._config, self.rows.payload, bus, "aw", self.guard)
        m.submodules.cutter = cutter = Cutter(self._ring, self._tag)
        m.submodules.unsent = unsent = Fifo(BURST["length"].shape, _BURSTS_AHEAD)
        m.submodules.unanswered = unanswered = Fifo(BURST["last"].shape, self._config.bursts)
        burst: Any = requester.bursts.payload
        answer = bus.bvalid & bus.bready

        m.d.comb += [
            self.rows.ready.eq(requester.i.ready & cutter.i.ready),
            requester.i.valid.eq(self.rows.valid & cutter.i.ready),
            cutter.i.valid.eq(self.rows.valid & requester.i.ready),
            *to_span(cutter.i.payload, self.rows.payload),
            requester.bursts.ready.eq(unsent.i.ready),
            unsent.i.valid.eq(requester.bursts.valid),
            unsent.i.payload.eq(burst.length),
            # The requester's limit keeps this queue from filling.
            unanswered.i.valid.eq(requester.bursts.valid & requester.bursts.ready),
            unanswered.i.payload.eq(burst.last),
            unanswered.o.ready.eq(bus.bvalid),
            bus.bready.eq(unanswered.o.valid),
            requester.retired.eq(answer),
        ]
        failed = Signal()
        failing = failed | answer & axi.is_error(bus.bresp)
        m.d.sync += [failed.eq(failing), self.done.eq(answer & unanswered.o.payload & ~failing)]
        m.d.comb += [self.guard.fault.eq(fault_of(failed, requester)), self.guard.quiet.eq(requester.quiet)]

        beat_ready = self._pack(m, cutter.o)
        beat = Signal(BURST["length"].shape)
        m.d.comb += [
            bus.wvalid.eq(beat_ready & unsent.o.valid),
            bus.wlast.eq(unsent.o.valid & (beat == unsent.o.payload)),
        ]
        with m.If(bus.wvalid & bus.wready):
            m.d.sync += beat.eq(beat + 1)
            with m.If(bus.wlast):
                m.d.sync += beat.eq(0)
                m.d.comb += unsent.o.ready.eq(1)
        return m

    def _pack(self, m: Module, cuts: stream.Interface) -> Value:
        """Gather words into the ring, and drive `wdata` and `wstrb`. Returns whether they are complete."""
        ring, bus = self._ring, self.bus
        cut: Any = cuts.payload
        advance = Signal()
        place = Signal()
        with m.If(advance):
            read = delay(m, cuts.valid, 1, "read", reset=True)
            valid = delay(m, read, 2, "valid", reset=True)
            reach, passed = (delay(m, cut[name], 3, name) for name in ("reach", "passed"))
            start, size = delay(m, cut.start, 2, "start"), delay(m, cut.bytes, 2, "size")
        coarse, fine = ring.turns(start)
        lane, padded = (
            start[: ring.lane_bits],
            Cat(self.word.data, Const(0, 8 * (ring.lanes - ring.word_bytes))),
        )
        turned = register(m, rotated_up(padded, coarse), "turned", advance)
        line = wire(m, rotated_up(turned, register(m, fine, "turn", advance)), "line")
        # The word's bytes, in the line of its first and in the next.
        two_lines = Const((1 << 2 * ring.lanes) - 1, 2 * ring.lanes)
        covered = (two_lines << lane & ~(two_lines << lane + size))[: len(two_lines)]
        covered = register(m, covered, "covered", advance)
        first_line = register(m, start[ring.lane_bits :], "first_line", advance)

        complete = Signal(ring.count_bits)
        sent = Signal(ring.count_bits)
        send = bus.wvalid & bus.wready
        m.d.comb += [
            place.eq(valid & (ring.beats_between(sent, reach) <= ring.slots)),
            advance.eq(place | ~valid),
            cuts.ready.eq(advance),
            self.word.enable.eq(cuts.valid & advance),
            self.word.fetch.eq(read & advance),
            self.word.last.eq(cut.last),
            self.word.tag.eq(cut.tag),
        ]
        m.d.sync += sent.eq(sent + send)
        with m.If(place):
            m.d.sync += complete.eq(passed)

        lines = ring.slots * ring.bus_bytes // ring.lanes
        starts = wire(m, Cat(place & (first_line == index) for index in range(lines)), "starts_in")
        own, following = covered[: ring.lanes], covered[ring.lanes :]
        taken = Cat(
            Mux(starts[index], own, 0) | Mux(starts[index - 1], following, 0) for index in range(lines)
        )
        taken = wire(m, taken, "taken_bytes")
        slots = []
        for slot in range(ring.slots):
            # A slot is zero until bytes are placed in it.
            beat, strobes = (
                Signal.like(bus.wdata, name=f"data_{slot}"),
                Signal.like(bus.wstrb, name=f"strobes_{slot}"),
            )
            takes = taken.word_select(slot, ring.bus_bytes)
            m.d.sync += strobes.eq(strobes | takes)
            with m.If(place):
                for byte in range(ring.bus_bytes):
                    with m.If(takes[byte]):
                        source = line.word_select((slot * ring.bus_bytes + byte) % ring.lanes, 8)
                        m.d.sync += beat.word_select(byte, 8).eq(source)
            with m.If(send & (sent[: ring.slot_bits] == slot)):
                m.d.sync += [beat.eq(0), strobes.eq(0)]
            slots.append(Cat(beat, strobes))
        m.d.comb += Cat(bus.wdata, bus.wstrb).eq(Array(slots)[sent[: ring.slot_bits]])
        return complete != sent
