"""The second reduction: across the lanes, once all of them have finished a job."""

import math
from collections.abc import Callable
from typing import Any

from amaranth import Array, Module, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.ram import write_port
from disc_hw.parts.trees import larger, tree

_FAN_IN = 4  # values combined between two registers


def piece_width(geometry: Geometry) -> int:
    """Elements of P·V reduced in a cycle: what divides both a lane's word and one of RESULTS."""
    return math.gcd(geometry.width, geometry.result_width)


def sums_port(geometry: Geometry) -> wiring.Signature:
    element = signed(geometry.partial_bits + geometry.lanes.bit_length() - 1)
    return write_port(
        data.ArrayLayout(element, piece_width(geometry)), geometry.tile // piece_width(geometry)
    )


class Reducer(wiring.Component):
    """Pops a partial from every lane. For `score` it writes the row's peak; for `mix`, its total and sums.

    Latency: `latency` cycles from `pop` to the last write. Throughput: a job each cycle for `score`,
    and each width / piece_width cycles for `mix`. Back-pressure: waits for `available`.
    """

    command: Any
    mix: Signal
    start: Signal
    available: Signal
    pop: Signal
    partials: Any
    peaks: Any
    totals: Any
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._pieces = geometry.width // piece_width(geometry)
        self._levels = math.ceil(math.log2(geometry.lanes) / math.log2(_FAN_IN))
        self.latency = self._pieces + self._levels
        super().__init__(
            {
                "command": In(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "mix": In(1),
                "start": In(1),
                "available": In(1),
                "pop": Out(1),
                "partials": In(layouts.partial_layout(geometry)).array(geometry.lanes),
                "peaks": Out(write_port(layouts.SCORE, geometry.tile_rows)),
                "totals": Out(write_port(formats.BLOCK_TOTAL_BITS, geometry.tile_rows)),
                "sums": Out(sums_port(geometry)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        command, pieces, size = self.command, self._pieces, piece_width(self._geometry)
        mix = self.mix

        valid, piece, row = Signal(), Signal(range(pieces)), Signal.like(command.rows)
        chunk_start, row_start = Signal.like(self.sums.address), Signal.like(self.sums.address)
        more_pieces = valid & mix & (piece != pieces - 1)
        m.d.comb += self.pop.eq(self.available & ~more_pieces)
        m.d.sync += valid.eq(self.pop | more_pieces)
        with m.If(self.start):
            m.d.sync += [row.eq(0), chunk_start.eq(0), row_start.eq(0)]
        with m.Elif(more_pieces):
            m.d.sync += piece.eq(piece + 1)
        with m.Elif(valid):
            pitch = command.instruction.pitch * (self._geometry.result_width // size)
            m.d.sync += [piece.eq(0), row.eq(row + 1), row_start.eq(row_start + pitch)]
            with m.If(row + 1 == command.rows):
                m.d.sync += [row.eq(0), row_start.eq(0), chunk_start.eq(chunk_start + pieces)]

        def across_lanes(values: list[Any], name: str, enable: Any, *combine: Callable[..., Any]) -> Any:
            for level in range(self._levels):
                sets = (values[first : first + _FAN_IN] for first in range(0, len(values), _FAN_IN))
                values = [
                    register(m, tree(each, *combine), f"{name}_{level}_{n}", enable if level == 0 else None)
                    for n, each in enumerate(sets)
                ]
            return values[0]

        def in_piece(partial: Any, element: int) -> Any:
            choices = [partial.sums[first + element] for first in range(0, pieces * size, size)]
            return Value.cast(Array(choices)[piece]) if pieces > 1 else choices[0]

        mixing = Signal()
        m.d.comb += mixing.eq(valid & mix)
        for element in range(size):
            shares = [in_piece(partial, element) for partial in self.partials]
            m.d.comb += self.sums.data[element].eq(across_lanes(shares, f"sum_{element}", mixing))

        # Every chunk writes a row's peak and total; the last chunk's stand.
        reduced = delay(m, valid, self._levels, "valid", reset=True)
        reduced_row = delay(m, row, self._levels, "row")
        m.d.comb += [
            self.peaks.enable.eq(reduced & ~mix),
            self.peaks.address.eq(reduced_row),
            self.peaks.data.eq(across_lanes([p.peak for p in self.partials], "peak", valid, larger)),
            self.totals.enable.eq(reduced & mix),
            self.totals.address.eq(reduced_row),
            self.totals.data.eq(across_lanes([p.total for p in self.partials], "total", mixing)),
            self.sums.enable.eq(reduced & mix),
            self.sums.address.eq(delay(m, row_start + chunk_start + piece, self._levels, "address")),
        ]
        return m
