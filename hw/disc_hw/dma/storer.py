"""Stores."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.instructions import Unit
from disc.isa.words import word_bytes
from disc_hw import axi, ports
from disc_hw.dma.requester import GUARD
from disc_hw.dma.rows import MOVED, Rows, meter
from disc_hw.dma.writer import Writer
from disc_hw.parts.pipeline import register

_TAG = data.StructLayout(
    {"of_sums": 1, "short": 1, "part": 1, "results_part": 1, "slots": isa.UNIT_FIELDS[Unit.STORE]["slots"]}
)


class Storer(wiring.Component):
    """Writes each command's rows from the low bytes of consecutive words of its part of OUT, or from SUMS.

    Latency: 6 cycles from a command to its first request, 10 to its first beat, and 1 from its last
    response to `done`. Throughput: a request, a word and a beat each cycle. Back-pressure: the bus's.
    """

    command: stream.Interface
    done: Signal
    indices: Any
    out: Any
    sums: Any
    moved: Any
    bus: Any
    guard: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        geometry = config.geometry
        super().__init__(
            {
                **ports.unit_ports(geometry, Unit.STORE),
                "indices": In(ports.buffer_write(geometry, Buffer.INDICES)),
                "out": Out(ports.buffer_read(geometry, Buffer.OUT)),
                **({"sums": Out(ports.sums_read(geometry))} if geometry.slicing else {}),
                "moved": Out(MOVED),
                "bus": Out(axi.channels(axi.axi4_signature(config.bus_bits), "aw", "w", "b")),
                "guard": In(GUARD),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._config.geometry
        sizes = word_bytes(geometry, Unit.STORE)
        m.submodules.rows = rows = Rows(geometry, Unit.STORE, _TAG, sizes)
        m.submodules.writer = writer = Writer(self._config, max(sizes.values()), _TAG)
        wiring.connect(m, wiring.flipped(self.command), rows.command)
        wiring.connect(m, wiring.flipped(self.indices), rows.indices)
        wiring.connect(m, rows.o, writer.rows)
        wiring.connect(m, wiring.flipped(self.guard), writer.guard)
        wiring.connect(m, writer.bus, wiring.flipped(self.bus))

        command: Any = self.command.payload
        word, short = writer.word, ports.is_any_of(geometry, command.instruction, isa.STORE_SHORT_SUMS)
        of_sums = short | ports.is_any_of(geometry, command.instruction, isa.STORE_SUMS)
        m.d.comb += [
            rows.tag.of_sums.eq(of_sums),
            rows.tag.short.eq(short),
            rows.tag.slots.eq(command.instruction.slots if geometry.slicing else 0),
            rows.tag.part.eq(Mux(of_sums, command.part.sums, command.part.out)),
            rows.tag.results_part.eq(command.part.results),
            self.out.enable.eq(word.enable & ~word.tag.of_sums),
            self.out.part.eq(word.tag.part),
            word.data.eq(register(m, self.out.data, "word", word.fetch)),
            self.moved.eq(meter(m, rows.o, self._config)),
            self.done.eq(writer.done),
        ]
        with m.If(self.out.enable):
            m.d.sync += self.out.address.eq(Mux(word.last, 0, self.out.address + 1))
        if geometry.slicing:
            self._read_sums(m, word)
        return m

    def _read_sums(self, m: Module, word: Any) -> None:
        sums = self.sums
        m.d.comb += [
            sums.enable.eq(word.enable & word.tag.of_sums),
            sums.part.eq(word.tag.part),
            sums.short.eq(word.tag.short),
            sums.results_part.eq(word.tag.results_part),
        ]
        with m.If(sums.enable):
            following = ports.next_sums_word(self._config.geometry, sums.address, word.tag.slots)
            m.d.sync += sums.address.eq(Mux(word.last, 0, following))
        of_sums = register(m, word.tag.of_sums, "reads_sums", word.enable)
        m.d.comb += sums.fetch.eq(word.fetch & of_sums)
        with m.If(register(m, of_sums, "has_sums", word.fetch)):
            m.d.comb += word.data.eq(sums.data)
