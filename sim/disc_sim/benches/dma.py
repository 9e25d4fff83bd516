"""The DMA against NumPy, with cocotbext-axi as the memory. Parameters: `config` and `rounds`."""

from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, gather

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.hashes import HASHES
from disc.isa.instructions import PAGE_BYTES
from disc.isa.registers import Fault
from disc.numbers.formats import KEY_BLOCK, ceil_div
from disc_sim.benches.bench import cycle, parameters, start, until
from disc_sim.benches.dma_model import MEMORY_BYTES, STORES_START, Bench, Transfer


@cocotb.test()
@cocotb.parametrize((("gap", "stall"), [(0.0, 0.0), (0.0, 0.5), (0.8, 0.2)]))
async def moves_random_rows(dut: Any, gap: float, stall: float) -> None:
    await start(dut)
    bench = Bench(dut, seed=round(10 * gap + 100 * stall), gap=gap)
    bench.attach_memory(stall)
    for _ in range(parameters()["rounds"]):
        await bench.load_indices(0)
        await bench.load_indices(1)
        loads = [
            bench.random_transfer(load) for load in bench.random.sample(2 * bench.loads, 2 * len(bench.loads))
        ]
        stores = [bench.random_transfer(store) for store in 4 * bench.stores]
        fetches = [bench.random.randrange(STORES_START // 2) for _ in range(2)] + [PAGE_BYTES - 16]
        await gather(bench.load(loads), bench.store(stores), bench.fetch(fetches))
    await bench.finish()


@cocotb.test()
async def places_a_whole_block_by_every_hash(dut: Any) -> None:
    await start(dut)
    bench = Bench(dut, seed=1)
    bench.attach_memory()
    slots, size = bench.geometry.key_slots, bench.word_bytes(isa.LOAD_HASHED)
    placement = {"slots": slots, "slot_bits": slots.bit_length() - 1, "multiplier": 157, "tail": 0}
    loads = [
        Transfer(isa.LOAD_HASHED, KEY_BLOCK, 3, size, size, placement={**placement, "hash": number})
        for number in range(len(HASHES))
    ]
    loading = cocotb.start_soon(bench.load(loads))
    await ClockCycles(dut.clk, 30)
    await bench.fetch([0])
    assert not bench.done["load"].cycles, "the fetch waited for the whole command"
    await loading
    await bench.finish()


@cocotb.test()
async def splits_long_rows(dut: Any) -> None:
    await start(dut)
    bench = Bench(dut, seed=2)
    bench.attach_memory(0.1)
    size = min(bench.geometry.shape(Buffer.OUT).words * bench.word_bytes(isa.STORE_REALS), 2 * PAGE_BYTES) - 1
    await gather(
        bench.load([Transfer(isa.LOAD_SOURCE, 1, PAGE_BYTES - 5, 0, size)]),
        bench.store([Transfer(isa.STORE_REALS, 1, STORES_START + PAGE_BYTES - 5, 0, size)]),
    )
    await bench.finish()


@cocotb.test()
@cocotb.parametrize(row_bytes=[4, 9, 36, 128])
async def leaves_no_bubble_between_rows_or_commands(dut: Any, row_bytes: int) -> None:
    await start(dut)
    bench = Bench(dut, seed=3)
    bench.attach_memory()
    bus_bytes, stride, count = bench.config.bus_bytes, row_bytes + 9, 32
    for run, instruction, first, channel in (
        (bench.load, isa.LOAD_OPERANDS, 0, "r"),
        (bench.load, isa.LOAD_SOURCE, 0, "r"),
        (bench.store, isa.STORE_OPERANDS, STORES_START, "w"),
    ):
        words = ceil_div(row_bytes, bench.word_bytes(instruction))
        transfers = [Transfer(instruction, 1, first + n * stride, stride, row_bytes) for n in range(count)]
        if words > bench.geometry.shape(transfers[0].buffer).words:
            continue
        beats = [ceil_div(each.address % bus_bytes + row_bytes, bus_bytes) for each in transfers]
        began, beats_before = cycle(), len(bench.transfers[channel])
        await run(transfers)
        assert len(bench.transfers[channel]) - beats_before == sum(beats)
        # A burst is in flight for its beats and 6 cycles more, which two at a time cannot hide.
        wait = (6 + max(beats)) / bench.config.bursts
        latency = 17 + min(words, max(beats))
        assert cycle() - began <= sum(max(words, each, wait) for each in beats) + latency, instruction.name


@cocotb.test()
async def has_the_stated_latency(dut: Any) -> None:
    await start(dut)
    bench = Bench(dut, seed=4)
    bench.attach_memory()
    seen, done = bench.transfers, bench.done
    await gather(
        bench.load([Transfer(isa.LOAD_SOURCE, 1, 0, 0, 4)]),
        bench.store([Transfer(isa.STORE_REALS, 1, STORES_START, 0, 4)]),
    )
    taken = bench.sources["load__command"].cycles[0]
    assert [seen[name][0] - taken for name in ("ar", "aw", "w")] == [6, 6, 10]
    assert [done["load"].cycles[0] - seen["r"][0], done["store"].cycles[0] - seen["b"][0]] == [4, 1]


@cocotb.test()
async def requests_run_ahead_of_answers(dut: Any) -> None:
    await start(dut)
    bench = Bench(dut, seed=5)
    channels, bursts = bench.attach_memory(), bench.config.bursts
    channels["r"].pause = channels["b"].pause = True
    channels["r"].queue_occupancy_limit = -1
    running = cocotb.start_soon(
        gather(
            bench.load([Transfer(isa.LOAD_SOURCE, 1, 4 * n, 0, 4) for n in range(bursts + 20)]),
            bench.store(
                [Transfer(isa.STORE_REALS, 1, STORES_START + 4 * n, 0, 4) for n in range(bursts + 20)]
            ),
        )
    )
    await ClockCycles(dut.clk, bursts + 100)
    assert [len(bench.transfers[name]) for name in ("ar", "aw", "w")] == [bursts] * 3
    assert dut.loading.value and dut.storing.value
    channels["r"].pause = channels["b"].pause = False
    await running
    await bench.finish()


@cocotb.test()
async def no_valid_waits_for_a_ready(dut: Any) -> None:
    await start(dut)
    bench = Bench(dut, seed=6)
    running = cocotb.start_soon(
        gather(
            bench.load([Transfer(isa.LOAD_SOURCE, 2, 1, 50, 7)]),
            bench.store([Transfer(isa.STORE_REALS, 2, STORES_START + 1, 50, 7)]),
        )
    )
    valids = (dut.axi__arvalid, dut.axi__awvalid, dut.axi__wvalid)
    await until(dut, lambda: all(valid.value for valid in valids), "ar, aw and w", patience=20)
    bench.attach_memory()
    await running
    await bench.finish()


_UNITS = ("unit", "instruction"), [("load", isa.LOAD_SOURCE), ("store", isa.STORE_REALS)]


@cocotb.test()
@cocotb.parametrize(_UNITS)
async def survives_empty_rows(dut: Any, unit: str, instruction: isa.Instruction) -> None:
    await start(dut)
    bench = Bench(dut, seed=7)
    bench.attach_memory()
    await bench.run(unit, [Transfer(instruction, 0, 5, 0, 1), Transfer(instruction, 2, 0, 1, 0)])
    await bench.finish()


@cocotb.test()
@cocotb.parametrize(_UNITS, ("fault", [Fault.BUS_ERROR, Fault.OUTSIDE_WINDOW]))
async def stops_at_a_fault(dut: Any, unit: str, instruction: isa.Instruction, fault: Fault) -> None:
    """The command before it ends. Its own last byte is the first beyond the memory."""
    await start(dut)
    bench = Bench(dut, seed=8)
    bench.attach_memory(0.3)
    bench.confine(MEMORY_BYTES + PAGE_BYTES * (fault is Fault.BUS_ERROR))
    transfers = [Transfer(instruction, 2, MEMORY_BYTES - 16 + beyond, 8, 8) for beyond in (0, 1, 0)]
    cocotb.start_soon(bench.run(unit, transfers))
    await ClockCycles(dut.clk, 1000)
    guard = "reads" if unit == "load" else "writes"
    assert (dut[f"{guard}__fault"].value, dut[f"{guard}__quiet"].value) == (fault, 1)
    assert len(bench.done[unit].cycles) == 1
