"""The life of a command, and of each of its words."""

from functools import cache
from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Unit
from disc_hw import ports
from disc_hw.parts.pipeline import register
from disc_hw.vector.decoder import MICRO_OP_LAYOUT, Route, decode
from disc_hw.vector.element import Element
from disc_hw.vector.mask_builder import MaskBuilder
from disc_hw.vector.norm import Moments, NormFactors
from disc_hw.vector.quantiser import Quantiser
from disc_hw.vector.selector import TokenSelector
from disc_hw.vector.softmax import Weigher
from disc_hw.vector.walker import Walker, position_layout
from disc_hw.vector.words import group_steps

# Stages, in cycles since a piece's addresses went to the buffers.
READ = 0
FETCHED = 1
CHOSEN = 2
LATE_READ = Element.LATE  # of the factor and the offset, which saves delaying whole words
REALS = CHOSEN + Element.LATENCY


def operands_stage(geometry: Geometry) -> int:
    return REALS + Quantiser.latency(group_steps(geometry))


@cache
def last_stages(geometry: Geometry) -> dict[Route, int]:
    """The stage in which a piece's last effect is written."""
    operands = operands_stage(geometry)
    return {
        Route.REALS: REALS,
        Route.HELD_SUMS: REALS,
        Route.OPERANDS: operands,
        Route.COPIES: CHOSEN,
        Route.MOMENTS: operands + Moments.LATENCY,
        Route.NORM_FACTORS: operands + Moments.LATENCY + NormFactors.LATENCY,
        Route.STATES: FETCHED + Weigher.LATENCY,
        Route.MASKS: FETCHED + MaskBuilder.LATENCY,
        Route.MARKS: REALS + TokenSelector.LATENCY,
        Route.INDICES: READ + TokenSelector.LATENCY,
    }


class Control(wiring.Component):
    """Holds the `current` command and its `micro_op`, and says which piece is in each stage.

    Latency: the first piece is at READ 1 cycle after the command, and `done` follows the last piece's
    last stage by 1. Throughput: 1 piece a cycle. Back-pressure: `command` waits while `busy`.
    """

    command: Any
    done: Signal
    busy: Signal
    making: Signal
    """A bit for each route, which is set while a command takes it."""
    current: Any
    micro_op: Any
    valid: Signal
    """A bit for each stage."""
    at: list[Any]
    """The position of the piece in each stage."""
    results_address: Signal
    """Of the word at READ."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                **ports.unit_ports(geometry, Unit.VECTOR),
                "busy": Out(1),
                "making": Out(len(Route)),
                "current": Out(ports.command_layout(geometry, Unit.VECTOR)),
                "micro_op": Out(MICRO_OP_LAYOUT),
                "valid": Out(operands_stage(geometry) + 1),
                "at": Out(position_layout(geometry)).array(operands_stage(geometry) + 1),
                "results_address": Out(range(geometry.shape(Buffer.RESULTS).words)),
            }
        )

    def makes(self, *routes: Route) -> Value:
        """Whether a command is running that takes one of the routes."""
        return Cat(self.making[route.value] for route in routes).any()

    def ends_word(self, stage: int) -> Value:
        return self.valid[stage] & self.at[stage].piece.all()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.walker = walker = Walker(self._geometry)
        offered, micro_op = self.command.payload, decode(m, self.command.payload.instruction)
        by_rows = micro_op.route.as_value().matches(Route.STATES, Route.INDICES)
        m.d.comb += [
            self.command.ready.eq(~self.busy),
            self.current.eq(register(m, offered, "held_command", walker.start)),
            self.micro_op.eq(register(m, micro_op, "held_micro_op", walker.start)),
            walker.start.eq(self.command.valid & ~self.busy),
            walker.rows.eq(offered.rows),
            walker.groups.eq(Mux(by_rows, 1, offered.instruction.groups)),
            walker.pitch.eq(offered.instruction.pitch),
            self.results_address.eq(walker.results_address),
        ]

        in_flight, last = Signal(len(self.valid) - 1), last_stages(self._geometry)
        m.d.sync += in_flight.eq(self.valid)
        m.d.comb += [self.valid.eq(Cat(walker.valid, in_flight)), self.at[READ].eq(walker.position)]
        for earlier, later in pairwise(self.at):
            m.d.comb += later.eq(register(m, earlier, "position"))

        stages_left = Signal(range(max(last.values()) + 1))
        m.d.sync += self.done.eq(0)
        with m.If(walker.start):
            m.d.sync += [self.busy.eq(1), self.making.eq(1 << micro_op.route.as_value())]
        with m.Elif(walker.valid), m.Switch(self.micro_op.route):
            for route, stage in last.items():
                with m.Case(route):
                    m.d.sync += stages_left.eq(stage)
        with m.Elif(self.busy):
            m.d.sync += stages_left.eq(stages_left - 1)
            with m.If(stages_left == 1):
                # Pieces of a short route would go on to the later stages, and pass for the next command's.
                m.d.sync += [self.done.eq(1), self.busy.eq(0), self.making.eq(0), in_flight.eq(0)]
        return m
