"""A queue between two streams."""

from amaranth import Module, Mux, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc_hw.parts.pipeline import delay, wire
from disc_hw.parts.ring import Ring


class Fifo(wiring.Component):
    """Holds `depth` items, a power of two, and one more at its output.

    Latency: 2 cycles. Throughput: an item each cycle. Back-pressure: `i.ready` depends on registers only.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._shape, self._depth = shape, depth
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Ring(self._shape, self._depth)
        level = Signal(range(self._depth + 1))
        free = self.o.ready | ~self.o.valid
        m.d.comb += [
            self.i.ready.eq(level != self._depth),
            ring.push.eq(self.i.valid & self.i.ready),
            ring.pushed.eq(self.i.payload),
            ring.pop.eq(ring.any & free),
            self.o.payload.eq(ring.popped),
        ]
        # Both come late in their cycle, so `pop` is counted in the next, and `push` only chooses.
        left = wire(m, level - delay(m, ring.pop, 1, "popped", reset=True), "left")
        m.d.sync += level.eq(Mux(ring.push, left + 1, left))
        with m.If(free):
            m.d.sync += self.o.valid.eq(ring.any)
        return m
