from dataclasses import replace

import pytest

from disc.config import KIB, PRESETS, Config
from disc_hw.array import Array
from disc_sim.benches.runner import run_bench

# Words of three groups, which the reducer takes in pieces, and results wider than the lanes.
ODD = Config(lanes=2, width=24, vector_width=16, slack=2, memory=48 * KIB, dsp=False, single_port=True)
IN_STEP = Config(lanes=4, width=16, vector_width=8, slack=4, memory=48 * KIB, lockstep=True, dsp=False)
FEW_SLOTS = Config(lanes=32, width=32, vector_width=8, slack=4, memory=256 * KIB)
MORE_LANES_THAN_VECTOR = Config(lanes=32, width=8, vector_width=8, slack=4, memory=64 * KIB)


@pytest.mark.parametrize(
    ("config", "repeats"),
    [
        pytest.param(PRESETS["tiny"], 5, id="tiny"),
        pytest.param(ODD, 3, id="odd"),
        pytest.param(IN_STEP, 3, id="lockstep", marks=pytest.mark.slow),
        pytest.param(replace(IN_STEP, dsp=True), 3, id="lockstep with DSPs", marks=pytest.mark.slow),
        pytest.param(FEW_SLOTS, 3, id="tails in registers", marks=pytest.mark.slow),
        pytest.param(PRESETS["small"], 3, id="small", marks=pytest.mark.slow),
        pytest.param(MORE_LANES_THAN_VECTOR, 3, id="many lanes", marks=pytest.mark.slow),
    ],
)
def test_array_matches_golden(config, repeats, activations):
    array = Array(config.geometry)
    settings = {"config": config, "repeats": repeats, "overhead": array.overhead, "activations": activations}
    run_bench(array, "disc_sim.benches.array", settings)
