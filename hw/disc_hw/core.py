"""One core: a sequencer, a DMA, an array, a vector unit, and the buffers between them."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.buffers import Buffer
from disc.isa.instructions import ADDRESS_BITS, RANK_BITS, SHARER_BITS, Traffic, Unit
from disc.isa.registers import ACTIVITY, Cause, Fault
from disc_hw import ports
from disc_hw.array import Array
from disc_hw.axi import axi4_signature
from disc_hw.buffer import buffer_memory
from disc_hw.control import Monitor, Sequencer
from disc_hw.control.counters import events_signature
from disc_hw.control.supervisor import REPORT
from disc_hw.dma import Dma
from disc_hw.parts.pipeline import delay, register
from disc_hw.vector import VectorUnit


class Core(wiring.Component):
    """Runs the program once each time that it leaves its reset. `halt` stops new bursts.

    Latency and throughput are the program's. Back-pressure: any AXI channel may stall at any time.
    """

    axi: Any
    program: Signal
    window: Any
    rank: Signal
    sharers: Signal
    halt: Signal
    arrived: Signal
    released: Signal
    report: Any
    events: Any
    activity: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "axi": Out(axi4_signature(config.bus_bits)),
                "program": In(ADDRESS_BITS),
                "window": In(ports.WINDOW),
                "rank": In(RANK_BITS),
                "sharers": Out(SHARER_BITS),  # as the `Dma`'s
                "halt": In(1),
                "arrived": Out(1),
                "released": In(1),
                "report": Out(REPORT),
                "events": Out(events_signature(config)),
                "activity": Out(sum(ACTIVITY.values())),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, geometry = self._config, self._config.geometry
        m.submodules.sequencer = sequencer = Sequencer(geometry)
        m.submodules.dma = dma = Dma(config)
        m.submodules.array = array = Array(geometry)
        m.submodules.vector = vector = VectorUnit(geometry)

        wiring.connect(m, dma.axi, wiring.flipped(self.axi))
        wiring.connect(m, sequencer.fetch, dma.fetch)
        started = Signal()
        m.d.sync += started.eq(1)
        m.d.comb += [
            sequencer.start.eq(~started),
            sequencer.program.eq(self.program),
            sequencer.fetched_valid.eq(dma.fetched_valid),
            sequencer.fetched.eq(dma.fetched),
            sequencer.count.eq(vector.count),
            sequencer.rank.eq(self.rank),
            sequencer.released.eq(self.released),
            self.arrived.eq(sequencer.arrived),
            self.sharers.eq(dma.sharers),
            dma.follows.eq(self.rank if config.axes else 0),
        ]
        for guard in (dma.reads, dma.writes):
            m.d.comb += [guard.window.eq(self.window), guard.halt.eq(self.halt)]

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
                if buffer is Buffer.ADDEND:  # the scoreboard keeps loads away while `merge` puts sums back
                    with m.If(vector.held_sums.enable):
                        wiring.connect(m, vector.held_sums, memory.write)
        wiring.connect(m, dma.banks, array.banks)
        if config.slicing or config.sar:
            wiring.connect(m, dma.sums, array.sums)
        if config.slicing:
            wiring.connect(m, dma.stored_sums, array.stored_sums)
        wiring.connect(m, vector.results, array.results)
        wiring.connect(m, vector.block_state, array.block_state)
        self._report(m, sequencer, dma, Cat(unit.done for unit in units.values()))
        self._count(m, sequencer, dma, array, vector)
        return m

    def _report(self, m: Module, sequencer: Sequencer, dma: Dma, done: Any) -> None:
        """A transfer that faults never ends, so it stays the oldest in its queue."""
        report, axi = self.report, self.axi
        beats = Cat(axi.rvalid & axi.rready, axi.wvalid & axi.wready, axi.bvalid & axi.bready)
        ended = report.ended | sequencer.finished
        m.d.sync += [
            report.ended.eq(ended),
            report.fault.eq(Mux(sequencer.illegal & ended, Fault.ILLEGAL_INSTRUCTION, Fault.NONE)),
            report.position.eq(sequencer.position),
            report.waiting.eq(sequencer.waiting),
            report.parked.eq(sequencer.arrived),
            report.progress.eq(delay(m, Cat(beats, done), 1, "moves", reset=True).any()),
            report.quiet.eq(dma.reads.quiet & dma.writes.quiet),
        ]
        with m.If(dma.reads.fault.any()):
            m.d.sync += report.fault.eq(dma.reads.fault)
            with m.If(~dma.fetching):
                m.d.sync += report.position.eq(sequencer.load_position)
        with m.Elif(dma.writes.fault.any()):
            m.d.sync += [report.fault.eq(dma.writes.fault), report.position.eq(sequencer.store_position)]

    def _count(self, m: Module, sequencer: Sequencer, dma: Dma, array: Array, vector: VectorUnit) -> None:
        config, events = self._config, self.events
        m.submodules.monitor = monitor = Monitor()
        m.d.comb += [
            monitor.working.eq(array.working),
            monitor.loading.eq(dma.loading),
            monitor.storing.eq(dma.storing),
            monitor.array.eq(array.opcode),
            monitor.vector.eq(vector.opcode),
            monitor.array_awaits.eq(sequencer.array_awaits),
            self.activity.eq(monitor.activity),
            events.array_cycles.eq(array.opcode.any()),
            events.vector_cycles.eq(vector.opcode.any()),
            events.useful.eq(array.useful),
            events.padding.eq(array.padding),
            events.imbalance.eq(array.imbalance),
            events.memory_waits.eq(monitor.cause == Cause.MEMORY),
            events.vector_waits.eq(monitor.cause == Cause.VECTOR),
            events.control_waits.eq(monitor.cause == Cause.CONTROL),
            events.tokens_selected.eq(vector.selected & (self.rank == 0)),  # every core makes the same choice
            events.pairs_kept.eq(array.pairs_kept),
            events.saturations.eq(array.saturations + vector.saturations),
        ]
        if config.cores > 1:
            idle = sequencer.arrived | self.report.ended
            m.d.comb += events.sync_waits.eq((monitor.cause == Cause.CONTROL) & idle)
        for kind in Traffic:
            loaded, stored = (
                register(m, Mux(moved.traffic == kind, moved.bytes, 0), kind.name.lower())
                for moved in (dma.loaded, dma.stored)
            )
            m.d.comb += getattr(events, f"{kind.name.lower()}_bytes").eq(loaded + stored)
