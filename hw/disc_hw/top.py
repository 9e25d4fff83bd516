"""The whole accelerator."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.buffers import Buffer
from disc.isa.instructions import Unit
from disc_hw.array import Array
from disc_hw.axi import axi4_lite_signature, axi4_signature
from disc_hw.buffer import BufferMemory
from disc_hw.control import Registers, Sequencer
from disc_hw.dma import Dma
from disc_hw.vector import VectorUnit


class Top(wiring.Component):
    """One clock, a synchronous reset, an AXI4 master, an AXI4-Lite slave and a level interrupt.

    Latency and throughput are the program's. Back-pressure: any AXI channel may stall at any time.
    """

    m_axi: Any
    s_axil: Any
    irq: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "m_axi": Out(axi4_signature(config.bus_bits)),
                "s_axil": In(axi4_lite_signature()),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, geometry = self._config, self._config.geometry
        m.submodules.registers = registers = Registers(config.id)
        m.submodules.sequencer = sequencer = Sequencer(geometry)
        m.submodules.dma = dma = Dma(config)
        m.submodules.array = array = Array(geometry)
        m.submodules.vector = vector = VectorUnit(geometry)

        wiring.connect(m, dma.axi, wiring.flipped(self.m_axi))
        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        wiring.connect(m, sequencer.fetch, dma.fetch)
        m.d.comb += [
            self.irq.eq(registers.irq),
            dma.base.eq(registers.base),
            sequencer.start.eq(registers.start),
            sequencer.program.eq(registers.program),
            sequencer.fetched_valid.eq(dma.fetched_valid),
            sequencer.fetched.eq(dma.fetched),
            sequencer.bus_error.eq(dma.error),
            sequencer.count.eq(vector.count),
        ]
        for name in ("busy", "finished", "fault", "position", "waiting"):
            m.d.comb += getattr(registers, name).eq(getattr(sequencer, name))

        units = {Unit.LOAD: dma.load, Unit.ARRAY: array, Unit.VECTOR: vector, Unit.STORE: dma.store}
        for name, unit in units.items():
            queue = getattr(sequencer, name)
            wiring.connect(m, queue.command, unit.command)
            m.d.comb += queue.done.eq(unit.done)

        for writer, reader, buffers in (
            (dma, array, (Buffer.OPERANDS, Buffer.KEYS, Buffer.MASKS)),
            (dma, vector, (Buffer.SCALE, Buffer.BIAS, Buffer.FACTOR, Buffer.SOURCE, Buffer.ADDEND)),
            (vector, dma, (Buffer.OUT,)),
        ):
            for buffer in buffers:
                m.submodules[f"{buffer}_buffer"] = memory = BufferMemory(geometry, buffer)
                wiring.connect(m, getattr(writer, buffer), memory.write)
                wiring.connect(m, getattr(reader, buffer), memory.read)
        wiring.connect(m, dma.banks, array.banks)
        wiring.connect(m, vector.results, array.results)
        wiring.connect(m, vector.block_state, array.block_state)

        axi, events = self.m_axi, registers.events
        m.d.comb += [
            events.cycles.eq(1),
            events.array_cycles.eq(array.busy),
            events.vector_cycles.eq(~vector.command.ready),
            events.lane_cycles.eq(array.multiplied),
            events.read_bytes.eq(Mux(axi.rvalid & axi.rready, config.bus_bytes, 0)),
            events.written_bytes.eq(Mux(axi.wvalid & axi.wready, config.bus_bytes, 0)),
            events.tokens_selected.eq(vector.selected),
            events.pairs_kept.eq(array.pairs_kept),
            events.saturations.eq(array.saturations + vector.saturations),
        ]
        return m
