"""Why the multipliers stand still."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.instructions import OPCODE_BITS, Unit
from disc.isa.registers import ACTIVITY, Cause

ACTIVITY_LAYOUT = data.StructLayout(ACTIVITY)


class Monitor(wiring.Component):
    """Gives each cycle one `cause`, and shows it with the units' work as `activity`.

    `array` and `vector` are the opcodes that those units run, or 0. `array_awaits` has a bit for each
    queue that the array's next command waits for.
    Latency: none to `cause`, 1 cycle to `activity`. Throughput: 1 a cycle. Back-pressure: none.
    """

    working: Signal
    loading: Signal
    storing: Signal
    array: Signal
    vector: Signal
    array_awaits: Signal
    cause: Signal
    activity: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                **dict.fromkeys(("working", "loading", "storing"), In(1)),
                **dict.fromkeys(("array", "vector"), In(OPCODE_BITS)),
                "array_awaits": In(len(Unit)),
                "cause": Out(ACTIVITY["cause"]),
                "activity": Out(ACTIVITY_LAYOUT.size),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        awaits = dict(zip(Unit, self.array_awaits, strict=True))
        with m.If(self.working):
            m.d.comb += self.cause.eq(Cause.WORKING)
        with m.Elif(self.array.any()):
            m.d.comb += self.cause.eq(Cause.CONTROL)
        with m.Elif(awaits[Unit.LOAD] & self.loading & ~awaits[Unit.VECTOR]):
            m.d.comb += self.cause.eq(Cause.MEMORY)
        with m.Elif(self.vector.any()):
            m.d.comb += self.cause.eq(Cause.VECTOR)
        with m.Elif(self.loading | self.storing):
            m.d.comb += self.cause.eq(Cause.MEMORY)
        with m.Else():
            m.d.comb += self.cause.eq(Cause.CONTROL)

        activity: Any = data.View(ACTIVITY_LAYOUT, self.activity)
        m.d.sync += [activity[name].eq(getattr(self, name)) for name in ACTIVITY]
        return m
