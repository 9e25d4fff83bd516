"""A job's life: its start, the watchdog, and a safe stop after a fault."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import registers
from disc.isa.instructions import ADDRESS_BITS, POSITION_BITS, RANK_BITS, Unit
from disc.isa.registers import Fault
from disc_hw.parts.pipeline import delay

_WHERE = {"fault": range(len(Fault)), "position": POSITION_BITS, "waiting": len(Unit)}
REPORT = data.StructLayout({**_WHERE, **dict.fromkeys(("ended", "parked", "progress", "quiet"), 1)})
"""Of a core. It is `parked` at a `sync`, and `quiet` without open bursts. A `fault` holds until its reset."""
OUTCOME = data.StructLayout({**_WHERE, "core": RANK_BITS})


class Supervisor(wiring.Component):
    """Holds the cores in `reset` except during a job, so that no job inherits anything from the last.

    A fault or the watchdog raises `halt`, and the job is `finished` once all open bursts have ended. If the
    memory leaves them open for another `patience`, `finished` pulses early too, and `busy` stays high.
    `outcome` follows the first core that has a fault, or else that has work, and holds after the job.

    Latency: START_LATENCY cycles from `start` to the cores' first, END_LATENCY from their last to
    `finished`, and SETTLING more after a fault. Throughput: one job at a time. Back-pressure: `start`
    is ignored while `busy`.
    """

    START_LATENCY = 4
    """Enough to flush the pipelines that have no reset, however soon one job follows another."""
    END_LATENCY = 1
    SETTLING = 16
    """Lets the commands before the faulty one leave their queue."""

    start: Signal
    deadline: Signal
    patience: Signal
    reports: Any
    reset: Signal
    halt: Signal
    busy: Signal
    finished: Signal
    outcome: Any

    def __init__(self, cores: int) -> None:
        super().__init__(
            {
                "start": In(1),
                "deadline": In(ADDRESS_BITS),
                "patience": In(registers.PATIENCE.bits),
                "reports": In(REPORT).array(cores),
                "reset": Out(1, init=1),
                **dict.fromkeys(("halt", "busy", "finished"), Out(1)),
                "outcome": Out(OUTCOME),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def of_all(field: str) -> Any:
            return Cat(report[field] for report in self.reports)

        overdue, stalled = self._watch(m, of_all("progress").any())
        settled = Signal(range(self.SETTLING + 1))
        gave_up = Signal()
        m.d.sync += settled.eq(Mux(self.halt & of_all("quiet").all(), settled + 1, 0))

        def finish() -> None:
            m.d.comb += self.finished.eq(1)
            m.d.sync += [self.busy.eq(0), self.reset.eq(1), self.halt.eq(0), gave_up.eq(0)]

        begins = self.start & ~self.busy
        with m.If(begins):
            m.d.sync += [self.busy.eq(1), self.outcome.eq(0)]
        with m.If(delay(m, begins, self.START_LATENCY - 1, "waking", reset=True)):
            m.d.sync += self.reset.eq(0)
        with m.If(~self.reset):
            self._follow(m)
            with m.If(self.halt):
                with m.If(settled == self.SETTLING):
                    finish()
                with m.Elif(stalled & ~gave_up & ~of_all("quiet").all()):
                    m.d.comb += self.finished.eq(1)
                    m.d.sync += gave_up.eq(1)
            with m.Elif(of_all("fault").any() | overdue | stalled):
                m.d.sync += self.halt.eq(1)
            with m.Elif(of_all("ended").all()):
                finish()
        return m

    def _watch(self, m: Module, progress: Any) -> tuple[Signal, Signal]:
        """Whether the deadline has passed, and a pulse each time that the patience ends."""
        age = Signal.like(self.deadline)
        idle = Signal.like(self.patience)
        overdue = Signal()
        stalled = Signal()
        m.d.sync += [
            age.eq(Mux(self.busy, age + 1, 0)),
            overdue.eq(self.deadline.any() & (age >= self.deadline)),
            idle.eq(Mux(self.reset | progress | stalled, 0, idle + 1)),
            stalled.eq(self.patience.any() & (idle == self.patience)),
        ]
        return overdue, stalled

    def _follow(self, m: Module) -> None:
        outcome = self.outcome
        for chosen in (lambda _: 1, lambda each: ~each.ended & ~each.parked, lambda each: each.fault.any()):
            for core, report in reversed(list(enumerate(self.reports))):
                with m.If(chosen(report)):
                    m.d.sync += [outcome[name].eq(report[name]) for name in _WHERE]
                    m.d.sync += outcome.core.eq(core)
        with m.If(self.halt & ~Cat(report.fault for report in self.reports).any()):
            m.d.sync += outcome.fault.eq(Fault.WATCHDOG)
