"""The whole accelerator."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.buffers import Buffer
from disc.isa.instructions import Traffic, Unit
from disc.isa.registers import ACTIVITY, Cause
from disc_hw.array import Array
from disc_hw.axi import axi4_lite_signature, axi4_signature
from disc_hw.buffer import buffer_memory
from disc_hw.control import Monitor, Registers, Sequencer
from disc_hw.dma import Dma
from disc_hw.vector import VectorUnit


def top_signature(bus_bits: int) -> wiring.Signature:
    return wiring.Signature(
        {
            "m_axi": Out(axi4_signature(bus_bits)),
            "s_axil": In(axi4_lite_signature()),
            "irq": Out(1),
            "activity": Out(sum(ACTIVITY.values())),
        }
    )


class Top(wiring.Component):
    """One clock, a synchronous reset, an AXI4 master, an AXI4-Lite slave and a level interrupt.

    `activity` shows what the units do, for timelines and logic analysers, and may be left open.

    Latency and throughput are the program's. Back-pressure: any AXI channel may stall at any time.
    """

    m_axi: Any
    s_axil: Any
    irq: Signal
    activity: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(top_signature(config.bus_bits))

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
            (dma, array, (Buffer.OPERANDS, Buffer.KEYS, Buffer.MASKS, Buffer.PREVIOUS, Buffer.PEAKS)),
            (dma, vector, (Buffer.SCALE, Buffer.BIAS, Buffer.FACTOR, Buffer.SOURCE, Buffer.ADDEND)),
            (vector, dma, (Buffer.OUT,)),
        ):
            for buffer in filter(geometry.buffers.__contains__, buffers):
                m.submodules[f"{buffer}_buffer"] = memory = buffer_memory(geometry, buffer)
                wiring.connect(m, getattr(writer, buffer), memory.write)
                wiring.connect(m, getattr(reader, buffer), memory.read)
        wiring.connect(m, dma.banks, array.banks)
        if config.slicing or config.sar:
            wiring.connect(m, dma.sums, array.sums)
        if config.slicing:
            wiring.connect(m, dma.stored_sums, array.stored_sums)
        wiring.connect(m, vector.results, array.results)
        wiring.connect(m, vector.block_state, array.block_state)
        self._count(m, registers.events, sequencer, dma, array, vector)
        return m

    def _count(
        self, m: Module, events: Any, sequencer: Sequencer, dma: Dma, array: Array, vector: VectorUnit
    ) -> None:
        axi, config = self.m_axi, self._config
        m.submodules.monitor = monitor = Monitor()
        m.d.comb += [
            monitor.working.eq(array.working),
            monitor.loading.eq(dma.loading),
            monitor.storing.eq(dma.storing),
            monitor.array.eq(array.opcode),
            monitor.vector.eq(vector.opcode),
            monitor.array_awaits.eq(sequencer.array_awaits),
            self.activity.eq(monitor.activity),
            events.cycles.eq(1),
            events.array_cycles.eq(array.opcode.any()),
            events.vector_cycles.eq(vector.opcode.any()),
            events.useful.eq(array.useful),
            events.padding.eq(array.padding),
            events.imbalance.eq(array.imbalance),
            events.memory_waits.eq(monitor.cause == Cause.MEMORY),
            events.vector_waits.eq(monitor.cause == Cause.VECTOR),
            events.control_waits.eq(monitor.cause == Cause.CONTROL),
            events.read_bytes.eq(Mux(axi.rvalid & axi.rready, config.bus_bytes, 0)),
            events.written_bytes.eq(Mux(axi.wvalid & axi.wready, config.bus_bytes, 0)),
            events.tokens_selected.eq(vector.selected),
            events.pairs_kept.eq(array.pairs_kept),
            events.saturations.eq(array.saturations + vector.saturations),
        ]
        for kind in Traffic:
            loaded, stored = (
                Mux(moved.traffic == kind, moved.bytes, 0) for moved in (dma.loaded, dma.stored)
            )
            m.d.comb += getattr(events, f"{kind.name.lower()}_bytes").eq(loaded + stored)
