from dataclasses import replace

import pytest

from disc.config import PRESETS
from disc_hw.control import Sequencer
from disc_sim.benches.runner import run_bench


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(replace(PRESETS["tiny"], cores=2), id="tiny, in a team"),
        pytest.param(PRESETS["tiny"], id="tiny", marks=pytest.mark.slow),
        pytest.param(PRESETS["fpga"], id="fpga", marks=pytest.mark.slow),
    ],
)
def test_sequencer_follows_the_isa(config):
    run_bench(Sequencer(config.geometry), "disc_sim.benches.sequencer", {"config": config})
