"""What the multipliers did in each cycle."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PLANES, Geometry
from disc.isa.instructions import UNIT_FIELDS, Unit
from disc.numbers.formats import GROUP
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.trees import tree

_FIELDS = UNIT_FIELDS[Unit.ARRAY]


class Accounts(wiring.Component):
    """Divides the 2×8-bit products of a `working` cycle into `useful`, `padding` and `imbalance`.

    `multiplied` and `narrow` have a bit for each lane. A narrow word ends in `spare_width` zeros, and
    the last `spare_lanes` of a `ragged` slot have no column. Those two hold throughout.
    `absent` counts each lane's groups that have no key, in a word of tails.
    Latency: 4 cycles. Throughput: 1 a cycle. Back-pressure: none.
    """

    multiplied: Signal
    narrow: Signal
    absent: Any
    ragged: Signal
    planes: Signal
    spare_lanes: Signal
    spare_width: Signal
    working: Signal
    useful: Signal
    padding: Signal
    imbalance: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        products = range(geometry.lanes * geometry.width * PLANES + 1)
        super().__init__(
            {
                **dict.fromkeys(("multiplied", "narrow"), In(geometry.lanes)),
                "absent": In(range(geometry.width // GROUP)).array(geometry.lanes),
                "ragged": In(1),
                "planes": In(range(PLANES + 1)),
                **{name: In(_FIELDS[name]) for name in ("spare_lanes", "spare_width")},
                "working": Out(1),
                **dict.fromkeys(("useful", "padding", "imbalance"), Out(products)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, width = self._geometry.lanes, self._geometry.width
        count = Signal(range(lanes + 1))
        m.d.sync += count.eq(tree(list(self.multiplied)))
        narrow = register(m, tree(list(self.multiplied & self.narrow)), "narrow_lanes")
        spare = register(m, Mux(self.ragged, self.spare_lanes, 0)[: len(count)], "spare_1")
        planes = delay(m, self.planes, 3, "planes") if self._geometry.slicing else PLANES

        trimmed = register(m, Mux(narrow.any(), narrow - spare, 0)[: len(count)], "trimmed_lanes")
        busy, spare = delay(m, count, 1, "busy", reset=True), register(m, spare, "spare_2")
        absent = register(m, tree([register(m, each, "absent") for each in self.absent]), "absent_groups")

        made = Signal(range(lanes * width + 1))
        zeros = Signal(range(lanes * width + 1))
        spare_width = self.spare_width[: width.bit_length()]
        m.d.sync += [
            made.eq(busy * width),
            zeros.eq(Mux(busy.any(), spare * width + trimmed * spare_width + absent * GROUP, 0)),
            self.working.eq(made.any()),
            self.useful.eq((made - zeros) * planes),
            self.padding.eq(zeros * planes),
            self.imbalance.eq(Mux(made.any(), lanes * width * PLANES - made * planes, 0)),
        ]
        return m
