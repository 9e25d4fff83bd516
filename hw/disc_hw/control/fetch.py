"""The instruction cache."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES, Geometry
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import Ram

FETCH_PORTS = {
    "fetch": Out(stream.Signature(data.StructLayout({"address": isa.ADDRESS_BITS}))),
    "fetched_valid": In(1),
    "fetched": In(isa.INSTRUCTION_BITS),
}


class InstructionCache(wiring.Component):
    """Direct-mapped, with lines of FETCH_INSTRUCTIONS. `flush` empties it.

    With SAR, one more line serves requests for a `table`, so that those never evict a loop.

    Latency: `hit` and `instruction` follow a `request` by a cycle, for which `position` and `table` hold.
    A miss starts a fetch. Throughput: a request every 2 cycles. Back-pressure: no request while `refilling`.
    """

    program: Signal
    flush: Signal
    request: Signal
    table: Signal
    position: Signal
    hit: Signal
    refilling: Signal
    instruction: Signal
    fetch: stream.Interface
    fetched_valid: Signal
    fetched: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._capacity, self._tables = geometry.cached_instructions, geometry.sar
        super().__init__(
            {
                "program": In(isa.ADDRESS_BITS),
                "flush": In(1),
                "request": In(1),
                "table": In(1),
                "position": In(isa.POSITION_BITS),
                "hit": Out(1),
                "refilling": Out(1),
                "instruction": Out(isa.INSTRUCTION_BITS),
                **FETCH_PORTS,
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lines = self._capacity // FETCH_INSTRUCTIONS + self._tables
        m.submodules.ram = ram = Ram(isa.INSTRUCTION_BITS, lines * FETCH_INSTRUCTIONS)
        word_bits, index_bits = exact_log2(FETCH_INSTRUCTIONS), exact_log2(self._capacity)
        line, tag = self.position[word_bits:index_bits], self.position[index_bits:]
        if self._tables:
            line, tag = wire(m, Mux(self.table, lines - 1, line), "line"), self.position[word_bits:]
        present = Signal(lines)
        m.submodules.tags = tags = Ram(len(tag), lines)
        word = Signal(word_bits)
        filled_line = Signal.like(line)
        missed = wire(m, delay(m, self.request, 1, "requested", reset=True) & ~self.hit, "missed")

        m.d.comb += [
            self.hit.eq(register(m, present.bit_select(line, 1), "is_present") & (tags.read.data == tag)),
            tags.read.enable.eq(self.request),
            tags.read.address.eq(line),
            tags.write.enable.eq(missed),
            tags.write.address.eq(line),
            tags.write.data.eq(tag),
            ram.read.enable.eq(self.request),
            ram.read.address.eq(Cat(self.position[:word_bits], line)),
            self.instruction.eq(ram.read.data),
            ram.write.enable.eq(self.fetched_valid),
            ram.write.address.eq(Cat(word, filled_line)),
            ram.write.data.eq(self.fetched),
        ]
        with m.If(self.fetch.ready):
            m.d.sync += self.fetch.valid.eq(0)
        first = Cat(Const(0, word_bits), register(m, self.position[word_bits:], "requested_line"))
        with m.If(missed):
            m.d.sync += [
                self.refilling.eq(1),
                filled_line.eq(line),
                self.fetch.valid.eq(1),
                self.fetch.payload.address.eq(self.program + first * INSTRUCTION_BYTES),
            ]
        with m.If(self.fetched_valid):
            m.d.sync += word.eq(word + 1)
            with m.If(word.all()):
                m.d.sync += [self.refilling.eq(0), present.eq(present | 1 << filled_line)]
        with m.If(self.flush):
            m.d.sync += present.eq(0)
        return m
