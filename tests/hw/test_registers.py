from disc_hw.control import Registers
from disc_sim.benches.runner import run_bench


def test_registers_follow_the_map():
    run_bench(Registers(0x1234_5678), "disc_sim.benches.registers", {"id": 0x1234_5678})
