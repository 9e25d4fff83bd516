"""P·V in `lockstep`, where all lanes take each pair together and so can share their sums."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import Geometry
from disc_hw.array import layouts
from disc_hw.array.reducer import SumOfLanes, levels
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay
from disc_hw.parts.ring import Ring


class SharedSums(wiring.Component):
    """Adds the lanes' products in every cycle, and queues the sums of each job.

    `push` comes with a job's last products, and `follows` with its others.
    Latency: `sums` follow `pop` by 1 + the reducer's `levels`. Throughput: a word of every lane each
    cycle. Back-pressure: none; at most `slack` jobs may be pushed and not yet popped.
    """

    products: Any
    follows: Signal
    push: Signal
    pop: Signal
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "products": In(layouts.share_shape(geometry)).array(geometry.lanes, geometry.width),
                **dict.fromkeys(("follows", "push", "pop"), In(1)),
                "sums": Out(layouts.reduced_layout(geometry, geometry.width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.finished = finished = Ring(self.sums.shape(), self._geometry.slack)
        follows, push, pop = (
            delay(m, flag, levels(self._geometry), flag.name, reset=True)
            for flag in (self.follows, self.push, self.pop)
        )
        totals: Any = Signal(self.sums.shape(), reset_less=True)
        definition = SumOfLanes(self._geometry)
        for index in range(self._geometry.width):
            adder: Any = Copy("disc_sum_of_lanes", definition)
            m.submodules[f"sum_{index}"] = adder
            m.d.comb += adder.enable.eq(self.follows | self.push)
            m.d.comb += [
                share.eq(lane[index]) for share, lane in zip(adder.shares, self.products, strict=True)
            ]
            m.d.comb += finished.pushed[index].eq(totals[index] + adder.total)
        m.d.sync += totals.eq(Mux(follows, finished.pushed, 0))
        m.d.comb += [
            finished.push.eq(push),
            finished.pop.eq(pop),
            self.sums.eq(finished.popped),
        ]
        return m
