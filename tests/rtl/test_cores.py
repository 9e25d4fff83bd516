"""Groups of cores against golden, which knows nothing of them."""

from dataclasses import replace

import numpy as np
import pytest

import models
from disc.config import KIB, PRESETS
from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.families import import_transformer
from disc.golden.backend import GoldenBackend
from disc.isa.registers import cycles_by_cause
from disc.operators import Step
from disc.pipeline.drawing.branches import Branches
from disc_sim.model import ModelledBackend
from equality import (
    FOUR_CORES,
    METHODS,
    RENEW,
    REPLAY,
    REUSE,
    SHARING,
    STORE,
    WHOLE_METHODS,
    assert_equal_on,
    dstar,
)

TINY = PRESETS["tiny"]
CONFIGS = {
    "4 on 3 ports": FOUR_CORES,
    "6 that share reads": SHARING,
    "2": replace(TINY, cores=2),
    "3 on 1 port, no scratchpad": replace(TINY, cores=3, ports=1, scratchpad=0),
    "1 with a scratchpad": replace(TINY, scratchpad=8 * KIB),
}
groups = pytest.mark.parametrize(
    "config",
    [
        pytest.param(each, id=name, marks=() if each is FOUR_CORES else pytest.mark.slow)
        for name, each in CONFIGS.items()
    ],
)


@groups
@pytest.mark.parametrize("layers", [True, False])
def test_ctr_and_st(config, layers):
    passes = assert_equal_on(models.awkward_dit(), config, METHODS["disc"], layers=layers)
    assert bool(passes[0].counters["scratchpad_bytes"]) == bool(config.scratchpad_bytes)
    assert bool(passes[0].counters["sync_waits"]) == (config.cores > 1)


@groups
def test_columns_and_whole_heads_under_stalls(config):
    module = models.dit(num_attention_heads=12, attention_head_dim=8, sample_size=6, num_layers=1)
    assert_equal_on(module, config, [RENEW, REUSE], options=DeviceOptions(stall_seed=3), layers=False)


@groups
def test_text_and_two_blocks_of_keys(config):
    module = models.awkward_pixart(num_layers=1, num_attention_heads=2, attention_head_dim=12)
    assert_equal_on(module, config, [RENEW, REUSE], size=(34, 32), text_tokens=7, layers=False)


@groups
def test_differences_and_replayed_probabilities(config):
    module = models.awkward_dit(sample_size=14, num_layers=1)
    assert_equal_on(module, config, [STORE, REPLAY, STORE], adapt=dstar, layers=False)


@groups
def test_fewer_tokens_than_cores(config):
    nothing = Step(tokens="reuse", token_threshold=1e6, attention="masked")
    assert_equal_on(models.dit(sample_size=2), config, [RENEW, REUSE, nothing])


def three_branches(config, modelled=False):
    """The counters of the RTL, and then of the cycle model."""
    denoiser = import_transformer(models.awkward_pixart(num_layers=1))
    conditions = [models.condition(denoiser, seed, text_tokens=3 + 4 * seed) for seed in range(3)]
    quantised, runs = models.quantised(denoiser), []
    backends = [GoldenBackend(quantised), RtlBackend(quantised, config)]
    if modelled:
        backends.append(ModelledBackend(GoldenBackend(quantised), denoiser.graph, config, watching=True))
    for backend in backends:
        with Branches(denoiser, backend, conditions, (10, 10), [RENEW, REUSE]) as branches:
            latents = np.stack([models.latent(denoiser, seed) for seed in range(3)])
            moved = latents + np.float32(np.arange(10) < 4)
            runs.append(([branches.forward(each, [500] * 3) for each in (latents, moved)], branches.tally))
    (expected, golden), (got, tally) = runs[:2]
    np.testing.assert_array_equal(got, expected)
    assert (tally.pairs_kept, tally.tokens_reused) == (golden.pairs_kept, golden.tokens_reused)
    causes = cycles_by_cause(tally.counters, config.multipliers)
    assert sum(causes.values()) == tally.counters["cycles"] == tally.counters["core_cycles"] / config.cores
    return [each.counters for _, each in runs[1:]]


@groups
def test_three_branches_with_texts_of_their_own(config):
    three_branches(config)


@pytest.mark.slow
@pytest.mark.parametrize("config", [replace(TINY, cores=3, ports=2), replace(TINY, cores=5, multicast=True)])
def test_the_last_core_of_an_odd_count_rests_while_branches_run_side_by_side(config, monkeypatch):
    for backend in (RtlBackend, ModelledBackend):
        monkeypatch.setattr(backend, "pairs", lambda *_: True)
    counted, modelled = three_branches(config, modelled=True)
    assert modelled["cycles"] == pytest.approx(counted["cycles"], rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["disc", "dstar"])
def test_eight_cores_that_share_reads(method):
    steps, adapt = WHOLE_METHODS[method]
    config = replace(TINY, cores=8, multicast=True)
    assert_equal_on(models.awkward_pixart(num_layers=1), config, steps, size=(22, 26), adapt=adapt)
