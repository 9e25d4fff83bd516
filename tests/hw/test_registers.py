from dataclasses import replace

import pytest

from disc.config import PRESETS
from disc_hw.control import Registers
from disc_sim.benches.runner import run_bench
from equality import FOUR_CORES


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(FOUR_CORES, id="four cores"),
        pytest.param(PRESETS["tiny"], id="tiny", marks=pytest.mark.slow),
        pytest.param(PRESETS["small"], id="small", marks=pytest.mark.slow),
        pytest.param(replace(PRESETS["small"], cores=2), id="two small cores", marks=pytest.mark.slow),
    ],
)
def test_registers_follow_the_map(config):
    run_bench(Registers(config), "disc_sim.benches.registers", {"config": config})
