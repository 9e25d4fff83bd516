"""The host's registers and the counters."""

from typing import Any

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa import registers
from disc.isa.registers import Control, Fault, Status
from disc_hw.axi import axi4_lite_signature
from disc_hw.parts.pipeline import delay

_OKAY, _SLVERR = 0, 2
EVENT_BITS = 18


class Registers(wiring.Component):
    """An AXI4-Lite slave. Writes to a read-only or unmapped register, and reads of an unmapped one,
    answer SLVERR. While `busy`, each counter adds its input in `events`, a cycle late, and writes
    change nothing but the interrupt.

    Latency: a read answers after 1 cycle, a write after 2. Throughput: a read every 2 cycles, a
    write every 3. Back-pressure: one read and one write at a time.
    """

    bus: Any
    irq: Signal
    start: Signal
    base: Signal
    program: Signal
    busy: Signal
    finished: Signal
    fault: Signal
    position: Signal
    waiting: Signal
    events: Any

    def __init__(self, config_id: int) -> None:
        self._config_id = config_id
        super().__init__(
            {
                "bus": In(axi4_lite_signature()),
                "irq": Out(1),
                "start": Out(1),
                "base": Out(isa.ADDRESS_BITS),
                "program": Out(isa.ADDRESS_BITS),
                "busy": In(1),
                "finished": In(1),
                "fault": In(range(len(Fault))),
                "position": In(isa.POSITION_BITS),
                "waiting": In(len(isa.Unit)),
                "events": In(wiring.Signature({name: Out(EVENT_BITS) for name in registers.COUNTERS})),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        contents: dict[registers.Register, Any] = {
            registers.ID: Const(self._config_id, 32),
            registers.CONTROL: Const(0, 32),
            registers.STATUS: Mux(self.busy, int(Status.BUSY), 0) | Mux(self.irq, int(Status.DONE), 0),
            registers.FAULT: self.fault,
            registers.POSITION: self.position,
            registers.WAITING: self.waiting,
            registers.BASE: self.base,
            registers.PROGRAM: self.program,
        }
        clearing = delay(m, self.start, 1, "clearing", reset=True)
        counting = delay(m, self.busy, 1, "counting", reset=True)
        for name, register in registers.COUNTERS.items():
            contents[register] = counter = Signal(register.bits, name=name)
            event = delay(m, getattr(self.events, name), 1, f"{name}_event")
            with m.If(clearing):
                m.d.sync += counter.eq(0)
            with m.Elif(counting):
                m.d.sync += counter.eq(counter + event)
        words = {
            register.offset // 4 + half: value[32 * half : 32 * half + 32] if len(value) >= 32 * half else 0
            for register, value in contents.items()
            for half in range(register.bits // 32)
        }
        self._serve_reads(m, words)
        self._serve_writes(m, words)
        with m.If(self.finished):
            m.d.sync += self.irq.eq(1)
        return m

    def _serve_reads(self, m: Module, words: dict[int, Any]) -> None:
        bus = self.bus
        m.d.comb += bus.arready.eq(~bus.rvalid)
        with m.If(bus.rready):
            m.d.sync += bus.rvalid.eq(0)
        with m.If(bus.arvalid & bus.arready):
            m.d.sync += [bus.rvalid.eq(1), bus.rresp.eq(_OKAY)]
            with m.Switch(bus.araddr[2:]):
                for index, word in words.items():
                    with m.Case(index):
                        m.d.sync += bus.rdata.eq(word)
                with m.Default():
                    m.d.sync += [bus.rdata.eq(0), bus.rresp.eq(_SLVERR)]

    def _serve_writes(self, m: Module, words: dict[int, Any]) -> None:
        bus = self.bus
        accept = Signal()
        m.d.sync += accept.eq(bus.awvalid & bus.wvalid & ~accept & ~bus.bvalid)
        m.d.comb += [bus.awready.eq(accept), bus.wready.eq(accept)]
        with m.If(bus.bready):
            m.d.sync += bus.bvalid.eq(0)
        with m.If(accept):
            m.d.sync += [bus.bvalid.eq(1), bus.bresp.eq(_OKAY)]
            with m.Switch(bus.awaddr[2:]):
                with m.Case(registers.CONTROL.offset // 4), m.If(bus.wstrb[0]):
                    m.d.comb += self.start.eq((bus.wdata & int(Control.START)).any() & ~self.busy)
                    with m.If(self.start | (bus.wdata & int(Control.ACKNOWLEDGE)).any()):
                        m.d.sync += self.irq.eq(0)
                for register in (registers.BASE, registers.PROGRAM):
                    for index in (register.offset // 4, register.offset // 4 + 1):
                        with m.Case(index), m.If(~self.busy):
                            for byte in range(len(words[index]) // 8):
                                with m.If(bus.wstrb[byte]):
                                    m.d.sync += (
                                        words[index].word_select(byte, 8).eq(bus.wdata.word_select(byte, 8))
                                    )
                with m.Default():
                    m.d.sync += bus.bresp.eq(_SLVERR)
