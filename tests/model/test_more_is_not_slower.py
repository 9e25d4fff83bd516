"""More cores, on-chip memory or bandwidth must not cost cycles, on seeded random cases in the cycle model."""

import random
from dataclasses import replace

import pytest

from disc.config import KIB, PRESETS, Config
from disc.device import DeviceOptions
from disc.methods import load_method
from disc_sim.model import pictures
from disc_sim.model.shapes import SHAPES
from disc_studies.estimating import shape_workload

SIZES = {"dit-xl-256": [256], "dit-xl-512": [512], "pixart-sigma-512": [256, 384, 512, 640]}


def case(number):
    pick = random.Random(f"more {number}")
    lanes, width = pick.choice([(16, 16), (16, 32), (32, 32), (16, 64), (64, 64)])
    config = Config(
        lanes=lanes,
        width=width,
        vector_width=max(lanes, width) // pick.choice([1, 2]),
        bus_bits=16 * width,
        memory=round(lanes * width * pick.uniform(0.5, 1.5)) * KIB,
        cores=pick.choice([1, 1, 2, 2, 3, 4, 6, 8, 15]),
        multicast=pick.random() < 0.4,
    )
    bandwidth = config.multipliers / pick.choice([10, 40, 80, 160, 320])
    name, method = pick.choice(list(SIZES)), pick.choice(["dense", "dense", "disc", "dstar"])
    side = pick.choice(SIZES[name])
    options = {"steps": 3, "height": side, "width": side, "guidance": pick.choice([1, 4])}
    return pick, config, max(bandwidth, 1), name, method, options


def cycles(config, bandwidth, name, method, options):
    workload = pictures.stated(shape_workload(name, load_method(method), options), 0.4, 0.5)
    return pictures.tally(*workload, config, DeviceOptions(shared_bandwidth=bandwidth)).counters["cycles"]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(30))
def test_more_is_not_slower(number, monkeypatch):
    pick, config, bandwidth, name, *rest = case(number)
    monkeypatch.setitem(SHAPES, name, SHAPES[name] | {"num_layers": 2})
    more = {
        "cores": (replace(config, cores=pick.choice([config.cores + 1, 2 * config.cores])), bandwidth),
        "memory": (replace(config, memory=round(config.memory * pick.uniform(1.05, 3))), bandwidth),
        "bandwidth": (config, bandwidth * pick.uniform(1.05, 3)),
    }
    before = cycles(config, bandwidth, name, *rest)
    ratios = {what: cycles(*each, name, *rest) / before for what, each in more.items()}
    assert max(ratios.values()) <= 1.02, (ratios, more, name, rest)


@pytest.mark.parametrize(
    ("name", "guidance", "bandwidth", "less", "more"),
    [
        ("dit-xl-512", 4, 51, {"cores": 3}, {"cores": 4}),
        ("dit-xl-256", 1, None, {"memory": 4000 * KIB}, {"memory": 8000 * KIB}),
        pytest.param("dit-xl-256", 4, 20, {"cores": 8}, {"cores": 64}, marks=pytest.mark.slow),
    ],
    ids=["half a scratchpad for each branch", "one tile holds all rows", "cores that have nothing to do"],
)
def test_more_of_paper_is_not_slower(monkeypatch, name, guidance, bandwidth, less, more):
    monkeypatch.setitem(SHAPES, name, SHAPES[name] | {"num_layers": 1})
    before, after = (
        cycles(
            replace(PRESETS["paper"], **each), bandwidth, name, "dense", {"steps": 1, "guidance": guidance}
        )
        for each in (less, more)
    )
    assert after <= 1.02 * before


@pytest.mark.slow
@pytest.mark.parametrize(("more", "guidance"), [(37, 1), (37, 4), (38, 4)])
def test_a_large_prime_factor_of_the_cores_shares_reads_as_well_as_any(monkeypatch, more, guidance):
    monkeypatch.setitem(SHAPES, "dit-xl-256", SHAPES["dit-xl-256"] | {"num_layers": 1})
    options = {"steps": 1, "guidance": guidance}
    before, after = (
        cycles(replace(PRESETS["disc-chip"], cores=cores), 512, "dit-xl-256", "dense", options)
        for cores in (36, more)
    )
    assert after <= 1.02 * before
