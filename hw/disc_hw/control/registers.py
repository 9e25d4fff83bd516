"""The host's registers."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa import registers
from disc.isa.instructions import ADDRESS_BITS
from disc.isa.registers import Control, Register, Status, Teams
from disc_hw.axi import Response, axi4_lite_signature
from disc_hw.control.counters import Counters, counted
from disc_hw.control.supervisor import OUTCOME
from disc_hw.ports import PAGE_BITS, WINDOW

JOB = data.StructLayout({"program": ADDRESS_BITS, "window": WINDOW})
"""What the host gives each team."""


class Registers(wiring.Component):
    """An AXI4-Lite slave, with the counters behind it. Writes to a read-only or unmapped register, and reads
    of an unmapped one, answer SLVERR. While `busy`, writes change only the interrupt, the deadline
    and the team that is shown.

    Latency: a read answers after 1 cycle, or within 30 if it is a counter's; a write after 2.
    Throughput: a read every 2 cycles, a write every 3. Back-pressure: one read and one write at a time.
    """

    bus: Any
    irq: Signal
    start: Signal
    jobs: Any
    deadline: Signal
    patience: Signal
    busy: Signal
    finished: Signal
    outcome: Any
    events: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        self._counters = [Counters(config) for _ in range(1 + config.can_pair)]
        super().__init__(
            {
                "bus": In(axi4_lite_signature()),
                "irq": Out(1),
                "start": Out(1),
                "jobs": Out(JOB).array(len(self._counters)),
                "deadline": Out(ADDRESS_BITS),
                "patience": Out(registers.PATIENCE.bits),
                "busy": In(1),
                "finished": In(1),
                "outcome": In(OUTCOME),
                "events": self._counters[0].signature.members["events"].array(len(self._counters)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        accept = self._serve_writes(m)

        def setting(register: Register, bits: int, lowest: int = 0, enable: Any = ~self.busy) -> Any:
            """Only bits `lowest` to `bits` exist."""
            held = Signal(bits - lowest, name=register.name, init=register.initial >> lowest)
            for byte in range(lowest // 8, (bits + 7) // 8):
                first, end = max(8 * byte, lowest), min(8 * byte + 8, bits)
                addressed = self.bus.awaddr[2:] == register.offset // 4 + byte // 4
                with m.If(accept & enable & addressed & self.bus.wstrb[byte % 4]):
                    m.d.sync += held[first - lowest : end - lowest].eq(self.bus.wdata[first % 32 :])
            return Cat(Const(0, lowest), held)

        # The choice of a team's registers may change during a job, so that both teams' counters can be read.
        paired = setting(registers.TEAMS, int(self._config.can_pair))
        teams = paired | setting(registers.TEAMS, 1 + self._config.can_pair, 1, enable=1)
        second = (teams & int(Teams.SECOND)).any()
        banks = []
        for index, (job, counters) in enumerate(zip(self.jobs, self._counters, strict=True)):
            m.submodules[f"counters_{index}"] = counters
            wiring.connect(m, wiring.flipped(self.events[index]), counters.events)
            chosen = ~self.busy & (second == index)
            bank = {
                register: setting(register, bits, PAGE_BITS, chosen)
                for register, bits in (
                    (registers.BASE, self._config.reach_bits),
                    (registers.WINDOW, ADDRESS_BITS),
                )
            }
            bank[registers.PROGRAM] = setting(registers.PROGRAM, ADDRESS_BITS, enable=chosen)
            m.d.comb += [
                counters.clear.eq(self.start),
                counters.counting.eq(self.busy),
                job.program.eq(bank[registers.PROGRAM]),
                job.window.base.eq(bank[registers.BASE][PAGE_BITS:]),
                job.window.pages.eq(bank[registers.WINDOW][PAGE_BITS:]),
                job.window.paired.eq(paired),
                job.window.second.eq(index),
            ]
            banks.append(bank)

        m.d.comb += [
            self.deadline.eq(setting(registers.DEADLINE, ADDRESS_BITS, enable=1)),
            self.patience.eq(setting(registers.PATIENCE, len(self.patience))),
        ]
        contents: dict[Register, Any] = {
            registers.ID: Const(self._config.id, 32),
            registers.CONTROL: Const(0),
            registers.STATUS: Mux(self.busy, int(Status.BUSY), 0) | Mux(self.irq, int(Status.DONE), 0),
            registers.FAULT: self.outcome.fault,
            registers.POSITION: self.outcome.position,
            registers.WAITING: self.outcome.waiting,
            registers.CORE: self.outcome.core,
            registers.DEADLINE: self.deadline,
            registers.PATIENCE: self.patience,
            registers.TEAMS: teams,
        }
        for register, value in banks[0].items():
            contents[register] = Mux(second, banks[1][register], value) if banks[1:] else value
        self._serve_reads(m, contents, second)
        with m.If(self.finished):
            m.d.sync += self.irq.eq(1)
        return m

    def _serve_reads(self, m: Module, contents: dict[Register, Any], second: Any) -> None:
        bus, names = self.bus, counted(self._config)
        ask = Signal()
        waiting = Signal()
        upper = Signal(reset_less=True)
        asked = Signal(range(len(names)))
        m.d.comb += bus.arready.eq(~bus.rvalid & ~waiting)
        with m.If(bus.rready):
            m.d.sync += bus.rvalid.eq(0)
        with m.If(bus.arvalid & bus.arready):
            m.d.sync += [bus.rvalid.eq(~ask), waiting.eq(ask), upper.eq(bus.araddr[2])]
            m.d.sync += [bus.rdata.eq(0), bus.rresp.eq(Response.OKAY)]
            with m.Switch(bus.araddr[2:]):
                for register, value in contents.items():
                    for half, word in enumerate(_words(register)):
                        with m.Case(word):
                            m.d.sync += bus.rdata.eq(value.shift_right(32 * half))
                for name, register in registers.COUNTERS.items():
                    kept = "cycles" if name == "core_cycles" and name not in names else name
                    with m.Case(*_words(register)):
                        if kept in names:
                            m.d.comb += ask.eq(1)
                            m.d.sync += asked.eq(names.index(kept))
                with m.Default():
                    m.d.sync += bus.rresp.eq(Response.SLVERR)
        for index, counters in enumerate(self._counters):
            m.d.comb += [counters.ask.eq(ask & (second == index)), counters.asked.eq(asked)]
            with m.If(counters.answer):
                m.d.sync += [
                    bus.rvalid.eq(1),
                    waiting.eq(0),
                    bus.rdata.eq(counters.count.word_select(upper, 32)),
                ]

    def _serve_writes(self, m: Module) -> Signal:
        """Returns whether this cycle takes a write."""
        bus, accept = self.bus, Signal(name="accept")
        writable = [word for each in registers.REGISTER_MAP if each.writable for word in _words(each)]
        m.d.sync += accept.eq(bus.awvalid & bus.wvalid & ~accept & ~bus.bvalid)
        m.d.comb += [bus.awready.eq(accept), bus.wready.eq(accept)]
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(accept):
            allowed = bus.awaddr[2:].matches(*writable)
            m.d.sync += [bus.bvalid.eq(1), bus.bresp.eq(Mux(allowed, Response.OKAY, Response.SLVERR))]
            with m.If((bus.awaddr[2:] == registers.CONTROL.offset // 4) & bus.wstrb[0]):
                m.d.comb += self.start.eq((bus.wdata & int(Control.START)).any() & ~self.busy)
                with m.If(self.start | (bus.wdata & int(Control.ACKNOWLEDGE)).any()):
                    m.d.sync += self.irq.eq(0)
        return accept


def _words(register: Register) -> range:
    return range(register.offset // 4, register.offset // 4 + register.bits // 32)
