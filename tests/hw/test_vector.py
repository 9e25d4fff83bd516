from dataclasses import replace

import pytest

from disc.config import KIB, PRESETS, Config
from disc_hw.vector import VectorUnit
from disc_sim.benches.runner import run_bench

WIDER_THAN_THE_LANES = Config(
    lanes=2, width=8, vector_width=64, slack=2, memory=40 * KIB, slicing=False, sar=False
)
ONE_ROW = Config(lanes=256, width=8, vector_width=8, slack=2, memory=35 * KIB, slicing=False, sar=False)


@pytest.mark.parametrize(
    ("config", "repeats"),
    [
        pytest.param(replace(PRESETS["tiny"], vector_fold=4), 6, id="tiny in quarters"),
        pytest.param(PRESETS["small"], 4, id="small"),
        pytest.param(PRESETS["tiny"], 12, id="tiny", marks=pytest.mark.slow),
        pytest.param(
            replace(PRESETS["small"], vector_fold=2), 4, id="small in halves", marks=pytest.mark.slow
        ),
        pytest.param(
            replace(PRESETS["small"], vector_fold=4), 4, id="small in quarters", marks=pytest.mark.slow
        ),
        pytest.param(
            replace(WIDER_THAN_THE_LANES, vector_fold=4), 4, id="groups in a piece", marks=pytest.mark.slow
        ),
        pytest.param(WIDER_THAN_THE_LANES, 12, id="wider than the lanes", marks=pytest.mark.slow),
        pytest.param(ONE_ROW, 12, id="one row", marks=pytest.mark.slow),
    ],
)
def test_vector_unit_matches_golden(config, repeats, activations):
    settings = {"config": config, "repeats": repeats, "activations": activations}
    run_bench(VectorUnit(config.geometry), "disc_sim.benches.vector", settings)
