"""A queue without handshakes, for senders that count credits."""

from typing import Any

from amaranth import Module, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc_hw.parts.ram import Ram


class Ring(wiring.Component):
    """A first-in, first-out queue in one RAM. `depth` is a power of two.

    Latency: `any` rises 1 cycle after `push`; `popped` follows `pop` by 1 cycle and holds until the
    next. Throughput: a push and a pop each cycle.
    Back-pressure: none; never push when `depth` items wait, nor pop unless `any`.
    """

    push: Signal
    pushed: Any
    any: Signal
    pop: Signal
    popped: Any

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._shape = shape
        self._depth = depth
        super().__init__(
            {"push": In(1), "pushed": In(shape), "any": Out(1), "pop": In(1), "popped": Out(shape)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(self._shape, self._depth)
        bits = exact_log2(self._depth)
        tail = Signal(bits + 1)
        head = Signal(bits + 1)
        for pointer, moves in ((tail, self.push), (head, self.pop)):
            with m.If(moves):
                m.d.sync += pointer.eq(pointer + 1)
        m.d.comb += [
            self.any.eq(tail != head),
            ram.write.enable.eq(self.push),
            ram.write.address.eq(tail[:bits]),
            ram.write.data.eq(self.pushed),
            ram.read.enable.eq(self.pop),
            ram.read.address.eq(head[:bits]),
            self.popped.eq(ram.read.data),
        ]
        return m
