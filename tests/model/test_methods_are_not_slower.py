"""On seeded named models, presets and memories, a method that loses cycles falls back or is warned of."""

import random
import warnings

import pytest

from disc.config import PRESETS
from disc_sim.model.shapes import SHAPES
from disc_studies import estimate

TOKENS, PAIRS, BITS = {"tokens_reused": 0.5}, {"attention_sparsity": 0.5}, {"mean_width": 4.3}
METHODS = {"ctr": TOKENS, "st": PAIRS, "disc": TOKENS | PAIRS, "sar": PAIRS, "dstar": PAIRS | BITS}
SMALLER = {"latte": {"frames": 1}, "wan-1.3b": {"frames": 9}}


def case(number):
    """Every model comes in turn. The small presets get small pictures, which are quick to model."""
    pick, name = random.Random(f"methods {number}"), list(SHAPES)[number % len(SHAPES)]
    preset = pick.choice([each for each, config in PRESETS.items() if config.slicing or pick.random() < 0.3])
    side = 512 if PRESETS[preset].multipliers >= 4096 else 128
    options = {"config": preset, "dram": pick.choice(["ideal", "ddr4", "lpddr5", "hbm2"]), "steps": 6}
    if not name.startswith("dit"):
        options |= {"height": side, "width": side, **SMALLER.get(name, {})}
    return name, pick.choice(list(METHODS) if PRESETS[preset].slicing else ["ctr", "st", "disc"]), options


def cycles_and_warning(name, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cycles = estimate(name, **options).cycles
    return cycles, any("more cycles than dense" in str(each.message) for each in caught)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(SHAPES)))
def test_a_method_that_loses_falls_back_or_is_warned_of(number, monkeypatch):
    name, method, options = case(number)
    depths = {key: 1 for key in ("num_layers", "num_single_layers") if key in SHAPES[name]}
    monkeypatch.setitem(SHAPES, name, SHAPES[name] | depths | ({"num_layers": 2} if "sd3" in name else {}))
    dense = estimate(name, **options).cycles
    cycles, warned = cycles_and_warning(name, method=method, **options, **METHODS[method])
    assert warned == (cycles > 1.02 * dense)
    if PRESETS[options["config"]].slicing:
        exact = {"method": "fmdq", "settings": {"fmdq": {"state": "exact"}}}
        assert cycles_and_warning(name, **exact, **options, **BITS)[0] <= 1.02 * dense
