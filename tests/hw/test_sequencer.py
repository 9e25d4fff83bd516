import pytest

from disc.config import PRESETS
from disc_hw.control import Sequencer
from disc_sim.benches.runner import run_bench


@pytest.mark.parametrize("preset", ["tiny", pytest.param("fpga", marks=pytest.mark.slow)])
def test_sequencer_follows_the_isa(preset):
    config = PRESETS[preset]
    run_bench(Sequencer(config.geometry), "disc_sim.benches.sequencer", {"config": config})
