"""A bench for test_benches.py, on a queue that copies a buffer's word for each address it is given."""

import cocotb

from disc_sim.benches.bench import Pulses, parameters, start
from disc_sim.benches.buffers import BufferModel
from disc_sim.benches.streams import Sink, Source


@cocotb.test()
@cocotb.parametrize(pause=[0.0, 0.5])
async def passes_items(dut, pause):
    await start(dut)
    items = parameters()["items"]
    source, out = BufferModel(dut), BufferModel(dut)
    source.fill(1, [100 + item for item in items])
    source.serve_reads("source")
    out.record_writes("out")
    written = Pulses(dut, "out__enable")
    sink, feeder = Sink(dut, "o", stall=pause), Source(dut, "i", gap=pause)

    await feeder.send(items)

    assert await sink.receive(len(items), patience=100) == items
    await written.reach(len(items))
    assert out.take(0) == [100 + item for item in items]
    if not pause:
        assert sink.cycles == [feeder.cycles[0] + 1 + index for index in range(len(items))]


@cocotb.test()
async def waits_for_ever(dut):
    await start(dut)
    await Sink(dut, "o").receive(1, patience=10)
