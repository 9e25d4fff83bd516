"""Stores."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.instructions import Unit
from disc.numbers.formats import GROUP, GROUP_BYTES, REAL_BYTES
from disc_hw import axi, ports
from disc_hw.dma.rows import Rows
from disc_hw.dma.writer import Writer


class Storer(wiring.Component):
    """Writes each command's rows from the low bytes of consecutive words of its part of OUT.

    Latency: 6 cycles from a command to its first request, 9 to its first beat, and 1 from its last
    response to `done`. Throughput: a request, a word and a beat each cycle. Back-pressure: the bus's.
    """

    command: stream.Interface
    done: Signal
    base: Signal
    indices: Any
    out: Any
    bus: Any
    error: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        geometry = config.geometry
        super().__init__(
            {
                **ports.unit_ports(geometry, Unit.STORE),
                "base": In(isa.ADDRESS_BITS),
                "indices": In(ports.buffer_write(geometry, Buffer.INDICES)),
                "out": Out(ports.buffer_read(geometry, Buffer.OUT)),
                "bus": Out(axi.channels(axi.axi4_signature(config.bus_bits), "aw", "w", "b")),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        elements = self._config.vector_width
        sizes = {
            isa.STORE_REALS: elements * REAL_BYTES,
            isa.STORE_OPERANDS: elements // GROUP * GROUP_BYTES,
            isa.STORE_BITS: elements // 8,
        }
        part = self.out.part.shape()
        m.submodules.rows = rows = Rows(self._config.geometry, Unit.STORE, part, sizes)
        m.submodules.writer = writer = Writer(self._config, max(sizes.values()), part)
        wiring.connect(m, wiring.flipped(self.command), rows.command)
        wiring.connect(m, wiring.flipped(self.indices), rows.indices)
        wiring.connect(m, rows.o, writer.rows)
        wiring.connect(m, writer.bus, wiring.flipped(self.bus))

        command: Any = self.command.payload
        m.d.comb += [
            rows.base.eq(self.base),
            rows.tag.eq(command.part.out),
            self.out.enable.eq(writer.word.enable),
            self.out.part.eq(writer.word.tag),
            writer.word.data.eq(self.out.data),
            self.done.eq(writer.done),
            self.error.eq(writer.error),
        ]
        with m.If(writer.word.enable):
            m.d.sync += self.out.address.eq(Mux(writer.word.last, 0, self.out.address + 1))
        return m
