"""When the array takes a command, and when it is done."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.array.feeder import Feeder
from disc_hw.array.lane import Lane
from disc_hw.array.results import Results
from disc_hw.parts.pipeline import delay, wire

_SCORES = (isa.SCORE, isa.SCORE_PACKED)
_MIXES = (isa.MIX, isa.MIX_PACKED, isa.REPLAY)
_PACKED = (isa.SCORE_PACKED, isa.MIX_PACKED, isa.REPLAY)


class Control(wiring.Component):
    """Holds the newest command as `current`, with its `mode`, and keeps the lanes within `slack` jobs.

    A command normally waits until the array is empty. A `mix` follows a `score` or a `mix` as soon
    as that one's jobs are all issued, and so does a `score` without `export` after a `mix`, if the
    mode stays the same and the reducer has reached the earlier one.

    Latency: `start` follows the command by 1 cycle; `done` follows its last write by 1.
    Throughput: at most two commands at a time. Back-pressure: as above.
    """

    command: stream.Interface
    done: Signal
    opcode: Signal
    current: Any
    mode: Any
    mix: Signal
    start: Signal
    issuing: Signal
    issued: Signal
    popped: Signal
    pause: Signal
    unreduced: Signal
    reduced: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                **ports.unit_ports(geometry, isa.Unit.ARRAY),
                "opcode": Out(isa.OPCODE_BITS),  # of `current` while any command runs, or 0
                "current": Out(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "mode": Out(layouts.MODE),
                **dict.fromkeys(("mix", "start", "pause"), Out(1)),
                "issuing": In(1),  # the feeder or the slicer has jobs left
                "issued": In(1),
                "popped": In(1),
                "unreduced": In(1),  # the reducer has not yet taken `current`
                "reduced": In(1),  # the last sum of a sparse command goes to the results
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, offered = self._geometry, self.command.payload.instruction
        mode: Any = Signal(layouts.MODE)
        mix = wire(m, ports.is_any_of(geometry, offered, *_MIXES), "offers_mix")
        is_sparse = wire(m, mix | ports.is_any_of(geometry, offered, *_SCORES), "offers_sparse")
        m.d.comb += [
            mode.sparse.eq(is_sparse),
            mode.packed.eq(ports.is_any_of(geometry, offered, *_PACKED)),
            mode.sliced.eq(ports.is_any_of(geometry, offered, isa.SLICED)),
            *(mode[name].eq(offered[name]) for name in ("shift", "masked", "spare_width", "repeat")),
            mode.tail.eq(offered.tail & is_sparse & layouts.has_tails(geometry)),
        ]

        running = Signal(range(4))
        feeding = Signal(Feeder.LATENCY)
        take = self.command.valid & self.command.ready
        joins = mode.sparse & (mode == self.mode) & (mix | self.mix & ~offered.export)
        settled = ~self.start & ~self.issuing & ~feeding.any() & ~self.unreduced
        may_join = Signal()
        m.d.comb += [
            self.command.ready.eq((running == 0) | may_join),
            self.opcode.eq(Mux(running.any(), self.current.instruction.opcode, 0)),
        ]
        m.d.sync += [
            self.start.eq(take),
            feeding.eq(feeding << 1 | self.issuing),
            may_join.eq(self.command.valid & ~take & joins & settled & (running == 1)),
        ]
        with m.If(take):
            m.d.sync += [self.current.eq(self.command.payload), self.mode.eq(mode), self.mix.eq(mix)]

        jobs = Signal(range(geometry.slack + 1))
        m.d.sync += jobs.eq(jobs + (self.issued & self.mode.sparse) - self.popped)
        m.d.comb += self.pause.eq(jobs == geometry.slack)

        dense_drain = Feeder.LATENCY + Lane.SUM_LATENCY + Results.LATENCY
        drain = Signal(range(dense_drain + 1))
        with m.If((self.start | self.issuing) & ~self.mode.sparse):
            m.d.sync += drain.eq(Mux(self.mode.sliced, Lane.UPDATED_LATENCY, dense_drain))
        with m.Elif(drain.any()):
            m.d.sync += drain.eq(drain - 1)
        finished = (drain == 1) | delay(m, self.reduced, Results.LATENCY, "reduced", reset=True)
        m.d.sync += [self.done.eq(finished), running.eq(running + take - finished)]
        return m
