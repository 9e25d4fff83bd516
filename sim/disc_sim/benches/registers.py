"""The register block against the register map, through cocotbext-axi."""

from itertools import cycle
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from disc.isa import registers
from disc.isa.instructions import ADDRESS_BITS, PAGE_BYTES
from disc.isa.registers import Control, Register, Status, Teams
from disc_hw.control.counters import most_events
from disc_hw.control.registers import JOB
from disc_sim.benches.bench import Pulses, parameters, start


class _Host:
    def __init__(self, dut: Any) -> None:
        self.bus: Any = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "bus_"), dut.clk, dut.rst)
        write, read = self.bus.write_if, self.bus.read_if
        channels = (write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel)
        for stalls, channel in enumerate(channels, 1):
            channel.set_pause_generator(cycle([1] * stalls + [0]))

    async def read(self, register: Register) -> int:
        answer = await self.bus.read(register.offset, register.bits // 8)
        assert answer.resp == AxiResp.OKAY
        return int.from_bytes(answer.data, "little")

    async def write(self, register: Register, value: int) -> AxiResp:
        return (await self.bus.write(register.offset, int(value).to_bytes(register.bits // 8, "little"))).resp


@cocotb.test()
async def holds_settings_and_refuses_other_writes(dut: Any) -> None:
    await start(dut)
    host, config = _Host(dut), parameters()["config"]
    assert await host.read(registers.ID) == config.id
    pages, everything = 2**ADDRESS_BITS - PAGE_BYTES, 2**ADDRESS_BITS - 1
    kept = {registers.BASE: pages, registers.WINDOW: pages, registers.PATIENCE: 2**32 - 1}
    kept |= {registers.PROGRAM: everything, registers.DEADLINE: everything}
    for register, bits in kept.items():
        assert await host.read(register) == register.initial
        assert await host.write(register, 2**register.bits - 1) == AxiResp.OKAY
        await host.bus.write(register.offset + 2, b"\0")
        assert await host.read(register) == bits - 0xFF0000
    first: Any = JOB.from_bits(int(dut.jobs__0.value))
    assert first.program == everything - 0xFF0000
    assert first.window.base == first.window.pages == (pages - 0xFF0000) // PAGE_BYTES
    await host.write(registers.TEAMS, Teams.SECOND)
    assert (await host.read(registers.BASE) == 0) == config.can_pair
    for register in registers.REGISTER_MAP:
        assert register.writable or await host.write(register, 1) == AxiResp.SLVERR
    assert (await host.bus.read(0xFC, 4)).resp == AxiResp.SLVERR


@cocotb.test()
async def runs_a_job_and_counts_beyond_32_bits(dut: Any) -> None:
    await start(dut)
    host, starts = _Host(dut), Pulses(dut, "start")
    await host.write(registers.CONTROL, Control.START)
    dut.busy.value = 1
    await host.write(registers.CONTROL, Control.START)
    await host.write(registers.BASE, 4096)
    assert [await host.read(each) for each in (registers.BASE, registers.STATUS)] == [0, Status.BUSY]
    assert len(starts.cycles) == 1

    cycles, config = 17_000, parameters()["config"]
    most = {name: each * config.cores for name, each in most_events(config).items()}
    teams = [
        {name: each - (n + team) * (each > 100) for n, (name, each) in enumerate(most.items())}
        for team in range(1 + config.can_pair)
    ]
    for team, events in enumerate(teams):
        for name, count in events.items():
            dut[f"events__{team}__{name}"].value = count
    await ClockCycles(dut.clk, cycles)
    dut.busy.value, dut.finished.value = 0, 1
    await ClockCycles(dut.clk, 1)
    dut.finished.value = 0
    for team, events in enumerate(teams):
        await host.write(registers.TEAMS, Teams.SECOND * team)
        for name, count in events.items():
            assert await host.read(registers.COUNTERS[name]) == cycles * count, name
        assert cycles * max(events.values()) > 2**32
    assert dut.irq.value and await host.read(registers.STATUS) == Status.DONE

    await host.write(registers.CONTROL, Control.ACKNOWLEDGE)
    assert not dut.irq.value and await host.read(registers.COUNTERS["cycles"])
    await host.write(registers.CONTROL, Control.START)
    assert not await host.read(registers.COUNTERS["cycles"])
