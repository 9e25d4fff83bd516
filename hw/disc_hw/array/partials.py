"""A lane's shares of the jobs' results, on their way to the reducer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import Geometry
from disc_hw.array.layouts import partial_layout
from disc_hw.parts.pipeline import register
from disc_hw.parts.ram import Ram


class PartialQueue(wiring.Component):
    """The reducer takes a mix's sums in pieces, so they are also stored a piece a cycle, in a narrow RAM.

    Latency: `popped` follows `pop` by 1 cycle, and each further piece so follows its `more`.
    Throughput: a job each cycle, but one that is `mixed` each `Geometry.pieces` cycles.
    Back-pressure: none; at most `slack` jobs may be pushed and not yet popped.
    """

    push: Signal
    mixed: Signal
    pushed: Any
    pop: Signal
    more: Signal
    popped: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                **dict.fromkeys(("push", "mixed", "pop", "more"), In(1)),
                "pushed": In(partial_layout(geometry, geometry.width)),
                "popped": Out(partial_layout(geometry, geometry.piece_width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pushed, popped, bits = self.pushed, self.popped, exact_log2(self._geometry.slack)
        tail, head = Signal(bits + 1), Signal(bits + 1)
        m.d.sync += [tail.eq(tail + self.push), head.eq(head + self.pop)]
        scalars = Cat(pushed.peak, pushed.total)
        m.submodules.scalars = ram = Ram(len(scalars), self._geometry.slack)
        waiting = tail != head  # it stands in for `pop`, which comes late in its cycle
        m.d.comb += [
            ram.write.enable.eq(self.push),
            ram.write.address.eq(tail),
            ram.write.data.eq(scalars),
            ram.read.enable.eq(waiting & ~self.more),
            ram.read.address.eq(head),
            Cat(popped.peak, popped.total).eq(ram.read.data),
        ]
        if not self._geometry.lockstep:
            self._queue_sums(m, tail[:bits], head[:bits], waiting)
        return m

    def _queue_sums(self, m: Module, tail: Value, head: Value, waiting: Value) -> None:
        pieces, begins = self._geometry.pieces, self.push & self.mixed
        sums, size = Value.cast(self.pushed.sums), len(Value.cast(self.popped.sums))
        m.submodules.sums = ram = Ram(size, pieces * self._geometry.slack)
        written, read = Signal(range(pieces)), Signal(range(pieces))
        if pieces > 1:
            sums = Cat(sums[:size], register(m, sums[size:], "later_pieces", begins))
            tail = Mux(begins, tail, register(m, tail, "written_job", begins))
            head = Mux(self.more, register(m, head, "read_job", ~self.more), head)
            m.d.sync += written.eq(Mux(ram.write.enable & (written != pieces - 1), written + 1, 0))
            m.d.comb += read.eq(Mux(self.more, register(m, read, "last_read") + 1, 0))
        m.d.comb += [
            ram.write.enable.eq(begins | written.any()),
            ram.write.address.eq(Cat(tail, written)),
            ram.write.data.eq(sums.word_select(written, size)),
            ram.read.enable.eq(waiting | self.more),
            ram.read.address.eq(Cat(head, read)),
            self.popped.sums.eq(ram.read.data),
        ]
