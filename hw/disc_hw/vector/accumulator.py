"""A value for each row that grows over several commands."""

from collections.abc import Callable
from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import Geometry
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.ram import Ram
from disc_hw.vector.walker import position_layout


class RowAccumulator(wiring.Component):
    """Joins the `term` of each piece to its row's value, which starts from 0 if `first`.

    `term` follows `valid` and `position` by a cycle. After a row's last piece, `complete` pulses with
    the `row` and its `value`.

    Latency: 2 cycles. Throughput: 1 piece a cycle. Back-pressure: none.
    """

    LATENCY = 2
    valid: Signal
    position: Any
    first: Signal
    term: Signal
    complete: Signal
    row: Signal
    value: Signal

    def __init__(self, geometry: Geometry, shape: ShapeLike, join: Callable[[Any, Any], Any]) -> None:
        self._rows, self._join = geometry.tile_rows, join
        super().__init__(
            {
                "valid": In(1),
                "position": In(position_layout(geometry)),
                "first": In(1),
                "term": In(shape),
                "complete": Out(1),
                "row": Out(range(geometry.tile_rows)),
                "value": Out(shape),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.values = values = Ram(self.value.shape(), self._rows)
        running = Signal(self.value.shape(), reset_less=True)
        starts_row = self.position.starts_row
        resumes, goes_on = (
            register(m, starts_row & ~self.first, "resumes"),
            register(m, ~starts_row, "goes_on"),
        )
        before = Mux(resumes, values.read.data, 0) | Mux(goes_on, running, 0)
        m.d.sync += running.eq(self._join(before, self.term))
        m.d.comb += [
            values.read.enable.eq(self.valid & starts_row),
            values.read.address.eq(self.position.row),
            self.complete.eq(delay(m, self.valid & self.position.ends_row, self.LATENCY, "ends", reset=True)),
            self.row.eq(delay(m, self.position.row, self.LATENCY, "row")),
            self.value.eq(running),
            values.write.enable.eq(self.complete),
            values.write.address.eq(self.row),
            values.write.data.eq(running),
        ]
        return m
