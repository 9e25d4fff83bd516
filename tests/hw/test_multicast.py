from dataclasses import replace

from disc.config import PRESETS
from disc_hw.fabric import Multicast
from disc_sim.benches.runner import run_bench


def test_multicast():
    config = replace(PRESETS["tiny"], bursts=4)
    run_bench(Multicast(config), "disc_sim.benches.multicast", {"config": config})
