"""The compiler and the RTL together against golden, in every bit of every layer."""

from dataclasses import replace

import pytest

import models
from disc.compiler.tiling import LinearTiling
from disc.config import KIB, PRESETS, Config
from disc.device import DeviceOptions
from disc.errors import UserError
from disc.isa.hashes import HASHES
from disc.operators import Step
from equality import METHODS, RENEW, REUSE, assert_equal_on

TINY, SMALL = PRESETS["tiny"], PRESETS["small"]
presets = pytest.mark.parametrize("config", [TINY, SMALL], ids=["tiny", "small"])


@presets
@pytest.mark.parametrize("method", METHODS)
def test_sizes_that_are_no_multiple_of_the_array(config, method):
    passes = assert_equal_on(models.awkward_dit(), config, METHODS[method])
    if method in ("ctr", "disc"):
        assert 0 < passes[1].tokens_computed < passes[0].tokens_computed
    if method in ("st", "disc"):
        assert 0 < passes[1].pairs_kept < 2 * 3 * 25 * passes[1].tokens_computed


@presets
@pytest.mark.parametrize("name", HASHES)
def test_every_hash(config, name):
    assert_equal_on(
        models.awkward_dit(sample_size=14, num_layers=1), replace(config, hash=name), METHODS["disc"]
    )


@presets
def test_text_and_a_ragged_second_block_of_keys(config):
    module = models.awkward_pixart(num_layers=1, num_attention_heads=2, attention_head_dim=12)
    assert_equal_on(module, config, [RENEW, REUSE], size=(34, 32), text_tokens=7)


@presets
def test_shared_memory_gives_the_same_output(config):
    assert_equal_on(models.awkward_pixart(num_layers=3), config, METHODS["disc"], layers=False)


@presets
def test_rows_wider_than_a_tile(config):
    module = models.dit(
        num_attention_heads=2, attention_head_dim=100, in_channels=40, num_layers=1, sample_size=6
    )
    assert_equal_on(module, config, [RENEW, REUSE], layers=False)


@pytest.mark.parametrize(
    ("config", "heads", "size"),
    [(TINY, 4, 14), pytest.param(SMALL, 12, 26, marks=pytest.mark.slow)],
    ids=["tiny", "small"],
)
def test_wide_norms_run_ahead_and_columns_go_first(config, heads, size):
    assert LinearTiling(config.geometry, 32 * heads, 32 * heads).columns_go_first
    module = models.dit(num_attention_heads=heads, attention_head_dim=32, num_layers=1, sample_size=size)
    assert_equal_on(module, config, [Step(), RENEW, REUSE], layers=False, options=DeviceOptions(stall_seed=1))


@presets
def test_no_token_every_token_and_the_extreme_masks(config):
    steps = [
        Step(tokens="renew", attention="record", mask_threshold=0.0),
        Step(tokens="reuse", token_threshold=1e6, attention="masked"),
        Step(tokens="reuse", token_threshold=0.0, attention="masked"),
        Step(),
        Step(tokens="reuse", token_threshold=0.25, attention="record", mask_threshold=1e6),
        Step(attention="masked"),
    ]
    passes = assert_equal_on(models.awkward_dit(), config, steps)
    assert [(each.tokens_computed, each.pairs_kept) for each in passes[1:3]] == [
        (0, 0),
        (25, 2 * 3 * 25 * 25),
    ]


@presets
def test_one_token(config):
    assert_equal_on(models.dit(sample_size=2), config, METHODS["disc"])


@presets
@pytest.mark.parametrize(
    "options",
    [
        DeviceOptions(memory_latency=1),
        DeviceOptions(memory_latency=700, beat_cycles=3),
        DeviceOptions(stall_seed=1),
        DeviceOptions(base=2**39 + 2**32 - 8192),
    ],
    ids=["quick", "slow", "stalling", "across-4-GiB"],
)
def test_memory_timing_and_place_change_nothing(config, options):
    assert_equal_on(models.awkward_dit(), config, [RENEW, REUSE], options=options, layers=False)


OTHERS = {
    "minimum": Config(
        lanes=2,
        width=8,
        vector_width=8,
        bus_bits=32,
        memory=14 * KIB,
        slack=2,
        bursts=2,
        slicing=False,
        sar=False,
    ),
    "width-24": Config(lanes=8, width=24, vector_width=32, bus_bits=128, memory=100 * KIB, slack=4),
    "many-lanes": Config(lanes=32, width=8, vector_width=8, bus_bits=512, memory=60 * KIB, slack=8),
    "fpga": PRESETS["fpga"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_other_configurations(name):
    assert_equal_on(models.awkward_dit(), OTHERS[name], METHODS["disc"])
    assert_equal_on(
        models.dit(attention_head_dim=72, num_layers=1, sample_size=6), OTHERS[name], METHODS["disc"]
    )
    module = models.awkward_pixart(num_layers=1, num_attention_heads=1, attention_head_dim=12)
    assert_equal_on(module, OTHERS[name], [RENEW, REUSE], size=(34, 32), layers=False)


LOCKSTEP = {"sparse": False, "sar": False, "hash": "modulo"}


@pytest.mark.slow
@pytest.mark.parametrize("config", [TINY, Config(lanes=8, width=24, slicing=False)], ids=["tiny", "8x24"])
def test_without_sparse_support_dense_is_the_same(config):
    module = models.awkward_pixart(num_layers=1, num_attention_heads=2, attention_head_dim=36)
    assert_equal_on(module, replace(config, **LOCKSTEP), [Step()], size=(34, 32), text_tokens=3)


@pytest.mark.parametrize("method", ["ctr", "st"])
def test_without_sparse_support_its_methods_are_refused(method):
    with pytest.raises(UserError, match=f"{method.upper()} needs `sparse`"):
        assert_equal_on(models.dit(num_layers=1), replace(TINY, **LOCKSTEP), METHODS[method])
