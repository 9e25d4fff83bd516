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
from disc_hw.array.control import Control
from disc_hw.array.dispatch import Dispatcher, dispatched
from disc_hw.array.exchange import Exchange
from disc_hw.array.feeder import Feeder
from disc_hw.array.lane import Lane
from disc_hw.array.lockstep import SharedSums
from disc_hw.array.planes import digits
from disc_hw.array.reducer import Reducer
from disc_hw.array.results import Results
from disc_hw.array.slicer import Slicer
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree

_ACCOUNTS = ("working", "useful", "padding", "imbalance")


class Array(wiring.Component):
    """Runs the array queue's instructions, in order.

    Word w of operand row r is at `address` + r·chunks + w. Word w of the row in slot s of a bank is at
    w·slots + s. With `tail`, an operand row has one more word, and a bank's begin with the `tail_words`.
    Row r's mask is number `held_row` + r, or with `blocks` a 16th of that.
    A slot's column, in results and in masks, is s·lanes + bank. Rows of RESULTS are
    `pitch` words apart for `mix`; otherwise as many as hold slots·lanes elements.

    Throughput: `matmul` takes rows·slots·chunks cycles, and `sliced` takes `slots` for each set of
    the `Slicer`. For `score` and `mix`, each lane takes
    `chunks` cycles for each kept key of its own (at least one key a row), and with `tail` one for each word
    of their tails; in `lockstep`, for each that any lane has. It may run `slack` jobs
    ahead of the slowest, less those issued in the last ROUND_TRIP cycles, which are in the pipeline.
    Latency: at most `overhead` cycles more.
    Back-pressure: `command` is taken when the array is idle, but scores and mixes overlap (see `Control`):
    a lane goes on to the next one's jobs, and loses only the `Dispatcher`'s TURNAROUND.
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
        command, mode = self._control(m, results)

        for name in ("keys", "masks") if geometry.sparse else ("keys",):
            wiring.connect(m, getattr(feeder, name), wiring.flipped(getattr(self, name)))
        wiring.connect(m, wiring.flipped(self.results), results.read)
        wiring.connect(m, reducer.sums, results.mixed)

        definition = Lane(geometry)
        lanes: list[Any] = [Copy("disc_lane", definition) for _ in range(geometry.lanes)]
        push, place, operand, ragged = self._next_job(m, mode)
        for index, lane in enumerate(lanes):
            m.submodules[f"lane_{index}"] = lane
            m.d.comb += [
                lane.mode.eq(mode),
                lane.pop.eq(reducer.pop),
                lane.more.eq(reducer.more),
                reducer.partials[index].eq(lane.partial),
            ]
            wiring.connect(m, lane.sums, results.lane_sums[index])
            wiring.connect(m, lane.scores, results.lane_scores[index])
        m.d.comb += reducer.ended.eq(Cat(lane.ends for lane in lanes))
        late = delay(m, operand, Lane.OPERAND_LATENCY, "operand")
        if geometry.lockstep:
            self._keep_in_step(m, lanes, mode, push, place, late)
        else:
            for lane, mask in zip(lanes, feeder.masks_of_lanes, strict=True):
                m.d.comb += [lane.push.eq(push), lane.job.place.eq(place), lane.job.masks.eq(mask)]
                m.d.comb += lane.operand.eq(late)
        planes = self._share_slices(m, lanes, self._slicer, mode) if self._slicer else PLANES

        self._fill_banks(m, lanes)
        if geometry.slicing or geometry.sar:
            self._exchange_sums(m, lanes, results)
        self._keep_row_states(m, command)
        self._count(m, lanes, command.instruction, mode, ragged, planes)
        return m

    def _next_job(self, m: Module, mode: Any) -> tuple[Any, Any, Any, Any]:
        """Whether there is one, its place and operand, and whether its slot is the last."""
        feeder, slicer = self._feeder, self._slicer
        push = Signal()
        ragged = Signal()
        operand = Signal(ports.operand_layout(self._geometry.width))
        place = Signal.like(feeder.place)

        def take_from(source: Feeder | Slicer) -> None:
            m.d.comb += [push.eq(source.push), ragged.eq(source.ragged), place.eq(source.place)]
            if source is feeder or not self._geometry.dsp:
                m.d.comb += operand.eq(source.operand)
            m.d.comb += [
                getattr(self.operands, name).eq(getattr(source.operands, name))
                for name in ("enable", "part", "address")
            ]

        m.d.comb += [source.operands.data.eq(self.operands.data) for source in (feeder, slicer) if source]
        take_from(feeder)
        if slicer:
            m.submodules.slicer = slicer
            wiring.connect(m, slicer.previous, wiring.flipped(self.previous))
            with m.If(mode.sliced):
                take_from(slicer)
        return push, place, operand, ragged

    def _share_slices(self, m: Module, lanes: list[Any], slicer: Slicer, mode: Any) -> Any:
        """Returns the planes in use."""
        dealt, slices = slicer.set, Signal.like(lanes[0].slices)
        if self._geometry.dsp:
            values = (value for group in slicer.operand for value in group["values"])
            for port, value, below in zip(slices, values, dealt.below, strict=True):
                m.d.comb += port.eq(Cat(digits(m, value, below, dealt.joins)))
        else:
            m.d.comb += [slices.below.eq(Mux(mode.sliced, dealt.below, 0))]
            m.d.comb += slices.joins.eq(Mux(mode.sliced, dealt.joins, -1))
        held = mode.sliced if self._geometry.dsp else 1  # free in an FPGA, and it spares the simulator
        shared = {
            "slices": delay(m, slices, Lane.OPERAND_LATENCY, "slices", enable=held),
            "joins": delay(m, dealt.joins, Lane.JOINS_LATENCY, "joins"),
            "ends_of_runs": delay(m, dealt.ends, Lane.UPDATE_LATENCY, "ends"),
            "position": delay(m, dealt.position, Lane.UPDATE_LATENCY, "position"),
            "update": delay(m, dealt.update, Lane.UPDATE_LATENCY, "update", reset=True),
        }
        m.d.comb += [getattr(lane, name).eq(value) for lane in lanes for name, value in shared.items()]
        return Mux(mode.sliced, dealt["count"], PLANES)

    def _keep_in_step(
        self, m: Module, lanes: list[Any], mode: Any, push: Any, place: Any, query: Any
    ) -> None:
        m.submodules.dispatcher = dispatcher = Dispatcher(self._geometry)
        m.submodules.shared_sums = sums = SharedSums(self._geometry)
        job: Any = Signal.like(dispatcher.job)
        m.d.comb += [
            job.place.eq(place),
            job.masks.eq(Cat(self._feeder.masks_of_lanes)),
            sums.follows.eq(lanes[0].follows),
            sums.push.eq(lanes[0].ends),
            sums.pop.eq(self._reducer.pop),
            self._reducer.shared_sums.eq(sums.sums),
        ]
        issues = dispatched(m, dispatcher, mode, push, job, query)
        queued = register(m, mode.sparse, "queued")  # a copy for so many loads
        operand = wire(m, Mux(queued, dispatcher.operand, query), "taken_operand")
        for lane, issue, shares in zip(lanes, issues, sums.products, strict=True):
            m.d.comb += [lane.issue.eq(issue), lane.operand.eq(operand)]
            m.d.comb += [share.eq(product) for share, product in zip(shares, lane.products, strict=True)]

    def _fill_banks(self, m: Module, lanes: list[Any]) -> None:
        """A cycle late, since the banks lie far apart. No command reads them so soon."""
        geometry, port = self._geometry, self.banks
        address = register(m, Cat(port.part, port.address), "bank_address")
        words = register(m, port.data, "bank_words", port.enable)
        pieces = register(m, port.pieces, "bank_pieces")
        spread = wire(m, Mux(port.batch, geometry.weight_batch - 1, 0), "spread")
        for index, lane in enumerate(lanes):
            m.d.sync += lane.bank.enable.eq(port.enable & ((port.bank | spread) == (index | spread)))
            m.d.comb += [
                lane.bank.address.eq(address),
                lane.bank_pieces.eq(pieces),
                lane.bank.data.eq(words.word_select(index % geometry.weight_batch, geometry.operand_bits)),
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
            *(port.eq(lane.absent) for port, lane in zip(accounts.absent, lanes, strict=True)),
            accounts.ragged.eq(delay(m, ragged, Lane.OPERAND_LATENCY, "ragged")),
            accounts.planes.eq(delay(m, Value.cast(planes), Lane.OPERAND_LATENCY, "planes_used")),
            accounts.spare_lanes.eq(instruction.spare_lanes),
            accounts.spare_width.eq(mode.spare_width),
            *(getattr(self, name).eq(getattr(accounts, name)) for name in _ACCOUNTS),
        ]
        m.d.sync += [
            self.pairs_kept.eq(Mux(mode.masked | mode.packed, tree([lane.mixed for lane in lanes]), 0)),
            self.saturations.eq(tree([lane.saturated for lane in lanes])),
        ]

    def _control(self, m: Module, results: Results) -> tuple[Any, Any]:
        """The newest command, and the mode."""
        m.submodules.control = control = Control(self._geometry)
        feeder, reducer, slicer = self._feeder, self._reducer, self._slicer
        command, mode, start = control.current, control.mode, control.start
        wiring.connect(m, wiring.flipped(self.command), control.command)
        m.d.comb += [part.command.eq(command) for part in (feeder, reducer, slicer) if part]
        m.d.comb += [
            self.done.eq(control.done),
            self.opcode.eq(control.opcode),
            feeder.start.eq(start & ~mode.sliced),
            feeder.mode.eq(mode),
            feeder.mix.eq(control.mix),
            feeder.pause.eq(control.pause),
            feeder.peaks_known.eq(reducer.peaks_known),
            reducer.start.eq(start & mode.sparse),
            reducer.mix.eq(control.mix),
            results.mixed_part.eq(reducer.part),
            control.issuing.eq(feeder.running | (slicer.running if slicer else 0)),
            control.issued.eq(feeder.issued),
            control.popped.eq(reducer.pop),
            control.unreduced.eq(reducer.waiting),
            control.reduced.eq(reducer.finished),
        ]
        if slicer:
            m.d.comb += slicer.start.eq(start & mode.sliced)
        # The lanes may still write a score's results when a mix has become the newest command.
        renewed = start & ~control.mix
        m.d.comb += [
            results.part.eq(register(m, command.part.results, "lanes_part", renewed)),
            results.export.eq(register(m, command.instruction.export, "export", renewed)),
        ]
        return command, mode

    def _keep_row_states(self, m: Module, command: Any) -> None:
        """Peaks go from `score` to `mix`; from there, with the totals, to the vector unit."""
        feeder, reducer = self._feeder, self._reducer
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
        for name, shape, port, part in (
            ("peak", layouts.SCORE, feeder.block_peaks, command.part.results),
            ("total", formats.BLOCK_TOTAL_BITS, reducer.totals, reducer.part),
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
