import pytest
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import PRESETS
from disc.isa.buffers import Buffer
from disc_hw import ports
from disc_sim.benches.runner import BenchFailure, run_bench

BENCH = "sim.fifo_bench"
ITEMS = {"items": list(range(20))}


class Stage(wiring.Component):
    def __init__(self, *, holds=True):
        geometry = PRESETS["tiny"].geometry
        self.holds = holds
        super().__init__(
            {
                "i": In(stream.Signature(8)),
                "o": Out(stream.Signature(8)),
                "source": Out(ports.buffer_read(geometry, Buffer.SOURCE)),
                "out": Out(ports.buffer_write(geometry, Buffer.OUT)),
            }
        )

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid | (not self.holds))
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), self.o.p.eq(self.i.p)]
        m.d.comb += [self.source.enable.eq(self.i.valid & self.i.ready), self.source.part.eq(1)]
        m.d.comb += [self.source.address.eq(self.i.p), self.out.data.eq(self.source.data)]
        m.d.sync += [self.out.enable.eq(self.source.enable), self.out.address.eq(self.i.p)]
        return m


def test_a_sound_unit_passes(tmp_path):
    results = run_bench(Stage(), BENCH, ITEMS, tmp_path / "with space", only="passes_items")
    assert results.read_text().count("<testcase") == 2


def test_an_item_that_changes_under_a_stall_fails(tmp_path):
    with pytest.raises(BenchFailure, match="changed while it was stalled"):
        run_bench(Stage(holds=False), BENCH, ITEMS, tmp_path, only="passes_items")


def test_a_hang_fails(tmp_path):
    with pytest.raises(BenchFailure, match="waited 10 cycles for item 1"):
        run_bench(Stage(), BENCH, ITEMS, tmp_path, only="waits_for_ever")


@pytest.mark.parametrize(("module", "only"), [(BENCH, "no_such_test"), ("no_such_module", None)])
def test_running_no_test_fails(tmp_path, module, only):
    with pytest.raises(BenchFailure):
        run_bench(Stage(), module, ITEMS, tmp_path, only=only)
