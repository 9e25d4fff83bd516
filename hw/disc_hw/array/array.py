"""The array as a unit."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.array.feeder import Feeder
from disc_hw.array.lane import Lane
from disc_hw.array.reducer import Reducer
from disc_hw.array.results import Results
from disc_hw.parts.library import Copy
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree


class Array(wiring.Component):
    """Runs `matmul`, `score` and `mix`, one instruction at a time.

    Word w of operand row r is at r·chunks + w. Word w of the row in slot s of a bank is at
    w·slots + s. That row's column, in results and in masks, is s·lanes + bank. Rows of RESULTS are
    `pitch` words apart for `mix`; otherwise as many as hold slots·lanes elements.

    Throughput: `matmul` takes rows·slots·chunks cycles. For `score` and `mix`, each lane takes
    `chunks` cycles for each kept key of its own (at least one key a row) and may run `slack` rows
    ahead of the slowest, less those issued in the last ROUND_TRIP cycles, which are in the pipeline.
    Latency: at most `overhead` cycles more.
    Back-pressure: `command` is taken when the array is idle.
    """

    ROUND_TRIP = 16

    command: stream.Interface
    done: Signal
    busy: Signal
    operands: Any
    keys: Any
    masks: Any
    banks: Any
    results: Any
    block_state: Any
    multiplied: Signal
    pairs_kept: Signal
    saturations: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._reducer = Reducer(geometry)
        self.overhead = 24 + self._reducer.latency + Results.LATENCY
        lanes = range(geometry.lanes + 1)
        super().__init__(
            {
                **ports.unit_ports(geometry, isa.Unit.ARRAY),
                "busy": Out(1),
                "operands": Out(ports.buffer_read(geometry, Buffer.OPERANDS)),
                "keys": Out(ports.buffer_read(geometry, Buffer.KEYS)),
                "masks": Out(ports.buffer_read(geometry, Buffer.MASKS)),
                "banks": In(ports.buffer_write(geometry, Buffer.BANKS)),
                "results": In(ports.buffer_read(geometry, Buffer.RESULTS)),
                "block_state": In(ports.block_state_read(geometry)),
                "multiplied": Out(lanes),
                "pairs_kept": Out(lanes),
                "saturations": Out(lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        m.submodules.feeder = feeder = Feeder(geometry)
        m.submodules.reducer = reducer = self._reducer
        m.submodules.results = results = Results(geometry)
        command, mode = self._control(m, feeder, reducer)

        for name in ("operands", "keys", "masks"):
            wiring.connect(m, getattr(feeder, name), wiring.flipped(getattr(self, name)))
        wiring.connect(m, wiring.flipped(self.results), results.read)
        wiring.connect(m, reducer.sums, results.mixed)
        m.d.comb += [results.part.eq(command.part.results), results.export.eq(command.instruction.export)]

        definition = Lane(geometry)
        lanes: list[Any] = [Copy("disc_lane", definition) for _ in range(geometry.lanes)]
        bank_address = Signal.like(definition.bank.address)
        m.d.comb += bank_address.eq(self.banks.part * geometry.bank_words + self.banks.address)
        for index, lane in enumerate(lanes):
            m.submodules[f"lane_{index}"] = lane
            m.d.comb += [
                lane.mode.eq(mode),
                lane.push.eq(feeder.push),
                lane.job.operand.eq(feeder.operand),
                lane.job.mask.eq(feeder.masks_of_lanes[index]),
                lane.job.place.eq(feeder.place),
                lane.bank.enable.eq(self.banks.enable & (self.banks.bank == index)),
                lane.bank.address.eq(bank_address),
                lane.bank.data.eq(self.banks.data),
                lane.pop.eq(reducer.pop),
                reducer.partials[index].eq(lane.partial),
            ]
            wiring.connect(m, lane.sums, results.lane_sums[index])
            wiring.connect(m, lane.scores, results.lane_scores[index])
        m.d.comb += reducer.available.eq(Cat(lane.has_partial for lane in lanes).all())

        self._keep_row_states(m, feeder, reducer, command.part.results)
        m.d.sync += [
            self.multiplied.eq(tree([lane.multiplied for lane in lanes])),
            self.pairs_kept.eq(
                Mux(command.instruction.masked, tree([lane.scores.enable for lane in lanes]), 0)
            ),
            self.saturations.eq(tree([lane.saturated for lane in lanes])),
        ]
        return m

    def _control(self, m: Module, feeder: Feeder, reducer: Reducer) -> tuple[Any, Any]:
        """Take a command, keep the lanes within `slack` jobs of each other, and wait for the last write."""
        command: Any = Signal.like(self.command.payload)
        mode: Any = Signal(layouts.MODE)
        start = Signal()
        m.d.comb += self.command.ready.eq(~self.busy)
        m.d.sync += [start.eq(self.command.valid & ~self.busy), self.done.eq(0)]
        with m.If(self.command.valid & ~self.busy):
            instruction = self.command.payload.instruction
            m.d.sync += [
                self.busy.eq(1),
                command.eq(self.command.payload),
                mode.score.eq(ports.is_any(instruction, isa.SCORE)),
                mode.mix.eq(ports.is_any(instruction, isa.MIX)),
                mode.shift.eq(instruction.shift),
            ]
        for part in (feeder, reducer):
            m.d.comb += [part.command.eq(command), part.start.eq(start)]

        sparse = mode.score | mode.mix
        jobs = Signal(range(self._geometry.slack + 1))
        m.d.sync += jobs.eq(jobs + (feeder.issued & sparse) - reducer.pop)
        m.d.comb += feeder.pause.eq(jobs == self._geometry.slack)

        # The lanes' pipelines must also be empty before the mode changes.
        dense_drain = Feeder.LATENCY + Lane.SUM_LATENCY + Results.LATENCY
        sparse_drain = reducer.latency + Results.LATENCY
        drain = Signal(range(max(dense_drain, sparse_drain) + 1))
        with m.If(start | feeder.running | jobs.any()):
            m.d.sync += drain.eq(Mux(sparse, sparse_drain, dense_drain))
        with m.Elif(drain.any()):
            m.d.sync += drain.eq(drain - 1)
            with m.If(drain == 1):
                m.d.sync += [self.busy.eq(0), self.done.eq(1)]
        return command, mode

    def _keep_row_states(self, m: Module, feeder: Feeder, reducer: Reducer, part: Any) -> None:
        """Peaks go from `score` to `mix`; from there, with the totals, to the vector unit."""
        rows = self._geometry.tile_rows
        m.submodules.peaks = peaks = Ram(layouts.SCORE, rows)
        wiring.connect(m, reducer.peaks, peaks.write)
        wiring.connect(m, feeder.peaks, peaks.read)

        state = self.block_state
        for name, shape, port in (
            ("peak", layouts.SCORE, feeder.block_peaks),
            ("total", formats.BLOCK_TOTAL_BITS, reducer.totals),
        ):
            m.submodules[f"block_{name}s"] = ram = Ram(shape, 2 << len(port.address))
            m.d.comb += [
                ram.write.enable.eq(port.enable),
                ram.write.address.eq(Cat(port.address, part)),
                ram.write.data.eq(port.data),
                ram.read.enable.eq(state.enable),
                ram.read.address.eq(Cat(state.address, state.part)),
                state.data[name].eq(ram.read.data),
            ]
