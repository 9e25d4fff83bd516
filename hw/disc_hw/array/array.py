"""The array as a unit."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, Buffer, Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.array.accounts import Accounts
from disc_hw.array.exchange import Exchange
from disc_hw.array.feeder import Feeder
from disc_hw.array.lane import Lane
from disc_hw.array.reducer import Reducer
from disc_hw.array.results import Results
from disc_hw.array.slicer import Slicer
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree

_ACCOUNTS = ("working", "useful", "padding", "imbalance")
_MODES = {
    "score": (isa.SCORE, isa.SCORE_PACKED),
    "mix": (isa.MIX, isa.MIX_PACKED, isa.REPLAY),
    "packed": (isa.SCORE_PACKED, isa.MIX_PACKED, isa.REPLAY),
    "sliced": (isa.SLICED,),
}


class Array(wiring.Component):
    """Runs the array queue's instructions, one at a time.

    Word w of operand row r is at r·chunks + w. Word w of the row in slot s of a bank is at
    w·slots + s. That row's column, in results and in masks, is s·lanes + bank. Rows of RESULTS are
    `pitch` words apart for `mix`; otherwise as many as hold slots·lanes elements.

    Throughput: `matmul` takes rows·slots·chunks cycles, and `sliced` takes `slots` for each set of
    the `Slicer`. For `score` and `mix`, each lane takes
    `chunks` cycles for each kept key of its own (at least one key a row) and may run `slack` rows
    ahead of the slowest, less those issued in the last ROUND_TRIP cycles, which are in the pipeline.
    Latency: at most `overhead` cycles more.
    Back-pressure: `command` is taken when the array is idle.
    """

    ROUND_TRIP = 16

    command: stream.Interface
    done: Signal
    opcode: Signal
    operands: Any
    keys: Any
    masks: Any
    previous: Any
    peaks: Any
    banks: Any
    sums: Any
    stored_sums: Any
    results: Any
    block_state: Any
    working: Signal
    useful: Signal
    padding: Signal
    imbalance: Signal
    pairs_kept: Signal
    saturations: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._feeder, self._reducer, self._accounts = Feeder(geometry), Reducer(geometry), Accounts(geometry)
        self._slicer = Slicer(geometry) if geometry.slicing else None
        self.overhead = 24 + self._reducer.latency + Results.LATENCY
        read = (Buffer.OPERANDS, Buffer.KEYS, Buffer.MASKS, Buffer.PREVIOUS, Buffer.PEAKS)
        super().__init__(
            {
                **ports.unit_ports(geometry, isa.Unit.ARRAY),
                "opcode": Out(isa.OPCODE_BITS),  # of the running command, or 0
                **{
                    each.value: Out(ports.buffer_read(geometry, each))
                    for each in read
                    if each in geometry.buffers
                },
                "banks": In(ports.buffer_write(geometry, Buffer.BANKS)),
                "sums": In(ports.buffer_write(geometry, Buffer.SUMS)),
                "stored_sums": In(ports.sums_read(geometry)),
                "results": In(ports.buffer_read(geometry, Buffer.RESULTS)),
                "block_state": In(ports.block_state_read(geometry)),
                **{name: self._accounts.signature.members[name] for name in _ACCOUNTS},
                "pairs_kept": Out(range(geometry.lanes + 1)),
                "saturations": Out(range(geometry.lanes + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, feeder, reducer = self._geometry, self._feeder, self._reducer
        m.submodules.feeder, m.submodules.reducer = feeder, reducer
        m.submodules.results = results = Results(geometry)
        command, mode = self._control(m)

        for name in ("keys", "masks"):
            wiring.connect(m, getattr(feeder, name), wiring.flipped(getattr(self, name)))
        wiring.connect(m, wiring.flipped(self.results), results.read)
        wiring.connect(m, reducer.sums, results.mixed)
        m.d.comb += [results.part.eq(command.part.results), results.export.eq(command.instruction.export)]

        definition = Lane(geometry)
        lanes: list[Any] = [Copy("disc_lane", definition) for _ in range(geometry.lanes)]
        broadcast, ragged, planes = self._broadcast(m, definition, mode)
        for index, lane in enumerate(lanes):
            m.submodules[f"lane_{index}"] = lane
            m.d.comb += [getattr(lane, name).eq(value) for name, value in broadcast.items()]
            m.d.comb += [
                lane.mode.eq(mode),
                lane.job.mask.eq(feeder.masks_of_lanes[index]),
                lane.pop.eq(reducer.pop),
                reducer.partials[index].eq(lane.partial),
            ]
            wiring.connect(m, lane.sums, results.lane_sums[index])
            wiring.connect(m, lane.scores, results.lane_scores[index])
        m.d.comb += reducer.available.eq(Cat(lane.has_partial for lane in lanes).all())

        self._fill_banks(m, lanes)
        if geometry.slicing or geometry.sar:
            self._exchange_sums(m, lanes, results)
        self._keep_row_states(m, command)
        self._count(m, lanes, command.instruction, mode, ragged, planes)
        return m

    def _broadcast(self, m: Module, lane: Lane, mode: Any) -> tuple[dict[str, Any], Any, Any]:
        """The inputs that all lanes share, whether the job's slot is the last, and its planes in use."""
        feeder, slicer = self._feeder, self._slicer
        push, job, ragged = Signal(), Signal(layouts.job_layout(self._geometry)), Signal()

        def take_from(source: Feeder | Slicer) -> None:
            m.d.comb += [push.eq(source.push), ragged.eq(source.ragged)]
            m.d.comb += [job["operand"].eq(source.operand), job["place"].eq(source.place)]
            wiring.connect(m, source.operands, wiring.flipped(self.operands))

        take_from(feeder)
        if slicer is None:
            return {"push": push, "job": job}, ragged, PLANES
        m.submodules.slicer = slicer
        wiring.connect(m, slicer.previous, wiring.flipped(self.previous))
        with m.If(mode.sliced):
            take_from(slicer)
        tops = Mux(mode.sliced, Cat(plane.top for plane in slicer.set.planes), ~mode.mix << PLANES - 1)
        shared = {
            "push": push,
            "job": job,
            "tops": delay(m, tops, lane.TOPS_LATENCY, "tops"),
            "planes": delay(m, slicer.set.planes, lane.PLANES_LATENCY, "planes"),
            "rows": delay(m, slicer.set.rows, lane.ROWS_LATENCY, "rows", reset=True),
        }
        return shared, ragged, Mux(mode.sliced, slicer.set["count"], PLANES)

    def _fill_banks(self, m: Module, lanes: list[Any]) -> None:
        geometry, port = self._geometry, self.banks
        address = wire(m, port.part * geometry.bank_words + port.address, "bank_address")
        spread = wire(m, Mux(port.batch, geometry.weight_batch - 1, 0), "spread")
        for index, lane in enumerate(lanes):
            m.d.comb += [
                lane.bank.enable.eq(port.enable & ((port.bank | spread) == (index | spread))),
                lane.bank.address.eq(address),
                lane.bank.data.eq(
                    port.data.word_select(index % geometry.weight_batch, geometry.operand_bits)
                ),
            ]

    def _exchange_sums(self, m: Module, lanes: list[Any], results: Results) -> None:
        m.submodules.exchange = exchange = Exchange(self._geometry)
        wiring.connect(m, wiring.flipped(self.sums), exchange.loaded)
        wiring.connect(m, wiring.flipped(self.stored_sums), exchange.stored)
        for lane, load, unload in zip(lanes, exchange.loads, exchange.unloads, strict=True):
            wiring.connect(m, load, lane.load)
            wiring.connect(m, unload, lane.unload)
        with m.If(exchange.results):
            m.d.comb += results.part.eq(exchange.results_part)
            for lane, port in zip(lanes, results.lane_sums, strict=True):
                m.d.comb += [
                    port.enable.eq(1),
                    port.address.eq(exchange.results_address),
                    port.data.eq(lane.unload.data),
                ]

    def _count(
        self, m: Module, lanes: list[Any], instruction: Any, mode: Any, ragged: Any, planes: Any
    ) -> None:
        m.submodules.accounts = accounts = self._accounts
        m.d.comb += [
            accounts.multiplied.eq(Cat(lane.multiplied for lane in lanes)),
            accounts.narrow.eq(Cat(lane.narrow for lane in lanes)),
            accounts.ragged.eq(delay(m, ragged, Lane.MULTIPLIED_LATENCY, "ragged")),
            accounts.planes.eq(delay(m, Value.cast(planes), Lane.MULTIPLIED_LATENCY, "planes_used")),
            accounts.spare_lanes.eq(instruction.spare_lanes),
            accounts.spare_width.eq(instruction.spare_width),
            *(getattr(self, name).eq(getattr(accounts, name)) for name in _ACCOUNTS),
        ]
        m.d.sync += [
            self.pairs_kept.eq(
                Mux(instruction.masked | mode.packed, tree([lane.mixed for lane in lanes]), 0)
            ),
            self.saturations.eq(tree([lane.saturated for lane in lanes])),
        ]

    def _control(self, m: Module) -> tuple[Any, Any]:
        """Take a command, keep the lanes within `slack` jobs of each other, and wait for the last write."""
        command: Any = Signal.like(self.command.payload)
        mode: Any = Signal(layouts.MODE)
        feeder, reducer, slicer = self._feeder, self._reducer, self._slicer
        start, busy = Signal(), Signal()
        m.d.comb += [self.command.ready.eq(~busy), self.opcode.eq(Mux(busy, command.instruction.opcode, 0))]
        m.d.sync += [start.eq(self.command.valid & ~busy), self.done.eq(0)]
        with m.If(self.command.valid & ~busy):
            instruction = self.command.payload.instruction
            m.d.sync += [busy.eq(1), command.eq(self.command.payload), mode.shift.eq(instruction.shift)]
            m.d.sync += [
                mode[bit].eq(ports.is_any_of(self._geometry, instruction, *of)) for bit, of in _MODES.items()
            ]
        m.d.comb += [feeder.command.eq(command), feeder.start.eq(start & ~mode.sliced), feeder.mode.eq(mode)]
        m.d.comb += [reducer.command.eq(command), reducer.start.eq(start), reducer.mix.eq(mode.mix)]
        running = feeder.running
        if slicer:
            m.d.comb += [slicer.command.eq(command), slicer.start.eq(start & mode.sliced)]
            running |= slicer.running

        sparse = mode.score | mode.mix
        jobs = Signal(range(self._geometry.slack + 1))
        m.d.sync += jobs.eq(jobs + (feeder.issued & sparse) - reducer.pop)
        m.d.comb += feeder.pause.eq(jobs == self._geometry.slack)

        # The lanes' pipelines must also be empty before the mode changes.
        dense_drain = Feeder.LATENCY + Lane.SUM_LATENCY + Results.LATENCY
        sparse_drain = reducer.latency + Results.LATENCY
        drain = Signal(range(max(dense_drain, sparse_drain) + 1))
        with m.If(start | running | jobs.any()):
            m.d.sync += drain.eq(Mux(sparse, sparse_drain, Mux(mode.sliced, Lane.SUM_LATENCY, dense_drain)))
        with m.Elif(drain.any()):
            m.d.sync += drain.eq(drain - 1)
            with m.If(drain == 1):
                m.d.sync += [busy.eq(0), self.done.eq(1)]
        return command, mode

    def _keep_row_states(self, m: Module, command: Any) -> None:
        """Peaks go from `score` to `mix`; from there, with the totals, to the vector unit."""
        feeder, reducer, part = self._feeder, self._reducer, command.part.results
        rows = self._geometry.tile_rows
        m.submodules.peaks = peaks = Ram(layouts.SCORE, rows)
        wiring.connect(m, reducer.peaks, peaks.write)
        wiring.connect(m, feeder.peaks, peaks.read)
        if self._geometry.sar:
            loaded = self.peaks
            m.d.comb += [loaded.part.eq(command.part.peaks), loaded.address.eq(feeder.peaks.address)]
            with m.If(ports.is_any(command.instruction, isa.REPLAY)):
                m.d.comb += [loaded.enable.eq(feeder.peaks.enable), feeder.peaks.data.eq(loaded.data)]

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
