"""Each way that the compiler may choose gives golden's bits, whether or not it is the fastest here."""

from dataclasses import replace
from importlib import import_module

import pytest

import models
from disc.compiler import bands
from disc.compiler.assembly.shares import Grid
from disc.compiler.kernels import attention
from disc.compiler.planning.linear import Cut, best_cut
from disc.config import PRESETS
from disc.device import DeviceOptions
from disc.operators import Step
from equality import (
    METHODS,
    REPLAY,
    SHARING,
    STORE,
    WHOLE_METHODS,
    assert_equal_on,
    assert_equal_passes,
    block_masks,
    differences,
    lone_attention,
)

TINY = PRESETS["tiny"]
ST = [Step(attention="record", mask_threshold=0.5), Step(attention="masked")]


def test_st_moves_only_the_scores_that_it_does_not_compute_again(monkeypatch):
    quantised, inputs, patches = lone_attention(queries=40, keys=600, heads=1, width=16)
    best_plan, counters = attention.best_plan, []
    for blocks in (0, 1, 3):
        monkeypatch.setattr(
            attention, "best_plan", lambda *work, n=blocks: replace(best_plan(*work), spilled_blocks=n)
        )
        counters.append(assert_equal_passes(quantised, TINY, inputs, [patches] * 2, {}, ST)[0].counters)
    none, one, every = counters
    assert none["masks_bytes"] < one["masks_bytes"] < every["masks_bytes"]
    assert none["useful"] > one["useful"] > every["useful"]


def test_sar_stores_its_scores_or_computes_them_again(monkeypatch):
    module, products = models.awkward_dit(sample_size=12, num_layers=1), []
    for stores in (True, False):
        monkeypatch.setattr(attention, "storing_pays", lambda *_, stores=stores: stores)
        products.append(
            assert_equal_on(module, TINY, [STORE, REPLAY], adapt=block_masks)[1].counters["useful"]
        )
    assert products[0] < products[1]


@pytest.mark.slow
@pytest.mark.parametrize("method", WHOLE_METHODS)
@pytest.mark.parametrize("family", ["pixart", "sd3", "flux"])
def test_bands_of_tokens_overwrite_the_residual_stream(monkeypatch, family, method):
    counts = []
    monkeypatch.setattr(bands, "_best_count", lambda *_: counts.append(3) or 3)
    (steps, adapt), stalls = WHOLE_METHODS[method], DeviceOptions(stall_seed=1)
    assert_equal_on(
        getattr(models, family)(), SHARING, steps, (16, 16), adapt=adapt, options=stalls, layers=False
    )
    assert counts


@pytest.mark.parametrize(
    ("clusters", "members"),
    [
        (2, 3),
        (5, 1),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in ((3, 2), (1, 6), (2, 2), (1, 4))),
    ],
)
def test_each_grid_shares_its_reads_whichever_cores_are_left_over(monkeypatch, clusters, members):
    module = models.dit(num_attention_heads=2, attention_head_dim=4 * clusters, num_layers=1, sample_size=12)
    best_plan, moved = attention.best_plan, []
    for grid in (Grid(clusters, members, multicast) for multicast in (False, True)):

        def cut(_, work, grid=grid):
            return Cut(grid, 1 if work.width % (8 * clusters) else clusters, 4)

        monkeypatch.setattr(import_module("disc.compiler.schedule"), "best_cut", cut)
        monkeypatch.setattr(attention, "best_plan", lambda *work, g=grid: replace(best_plan(*work), grid=g))
        passes = assert_equal_on(module, SHARING, METHODS["disc"][:2], options=DeviceOptions(stall_seed=1))
        moved.append(sum(passes[0].counters[f"{kind}_bytes"] for kind in ("weights", "activations")))
    assert moved[1] < 0.95 * moved[0]


def test_masked_scores_fill_accumulators_that_are_deeper_than_a_tile():
    config = PRESETS["small"]
    plain, masked = (attention.AttentionTiling(config.geometry, 16, 300, each) for each in (False, True))
    assert masked.rows == 2 * plain.rows
    quantised, inputs, patches = lone_attention(queries=2 * masked.rows, keys=300, heads=1, width=16)
    assert_equal_passes(quantised, config, inputs, [patches] * 2, {}, ST)


@pytest.mark.slow
def test_a_head_whose_sums_do_not_fit_takes_several_passes():
    quantised, inputs, patches = lone_attention(queries=3, keys=260, heads=1, width=2056)
    tiling = attention.AttentionTiling(TINY.geometry, 2056, 260)
    assert tiling.held_channels < tiling.head_width
    assert_equal_passes(quantised, TINY, inputs, [patches] * 2, {}, ST)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [METHODS["dense"] * 2, METHODS["disc"]], ids=["all tokens", "listed"])
def test_groups_of_columns_share_the_copy_of_their_input(monkeypatch, steps):
    def in_three_groups(team, work):
        if not work.differential:
            return best_cut(team, work)
        cut = Cut(next(each for each in team.grids(3) if each.clusters == 3), 3, 4)
        assert cut.copies_operands
        return cut

    monkeypatch.setattr(import_module("disc.compiler.schedule"), "best_cut", in_three_groups)
    module = models.dit(num_attention_heads=3, attention_head_dim=16, num_layers=1, sample_size=10)
    assert_equal_on(
        module, SHARING, steps, adapt=differences(short=True), options=DeviceOptions(stall_seed=1)
    )
