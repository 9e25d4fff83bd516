"""Blocks of the published models, and rows of keys far longer than on-chip memory, on `small`."""

import numpy as np
import pytest

import models
from disc import quantisation
from disc.config import PRESETS
from disc.operators import PATCHES, Attention, Graph, Linear, Quantise, Step
from equality import DENSE, RENEW, REUSE, assert_equal_on, assert_equal_passes

SMALL = PRESETS["small"]
XL = dict(
    num_attention_heads=16, attention_head_dim=72, in_channels=4, out_channels=8, num_layers=1, sample_size=32
)


@pytest.mark.slow
def test_dit_xl_block_at_256_tokens():
    assert_equal_on(models.dit(**XL), SMALL, DENSE)


@pytest.mark.slow
def test_pixart_sigma_block_with_300_text_tokens():
    assert_equal_on(models.pixart(**XL, caption_channels=4096), SMALL, [RENEW, REUSE], text_tokens=300)


def lone_attention(queries, keys, heads, width=72):
    """Queries from the patches; keys and values from an input of their own."""
    random = np.random.default_rng(0)

    def linear(name, source):
        weight = random.standard_normal((heads * width, 8), np.float32) / 2
        return Linear(name=name, source=source, weight=weight, bias=np.zeros(heads * width, np.float32))

    graph = Graph(
        {PATCHES: 8, "context": 8},
        (Quantise(name="c", source="context"), linear("k", "c"), linear("v", "c")),
        (
            Quantise(name="x", source=PATCHES),
            linear("q", "x"),
            Attention(name="mix", query="q", key="k", value="v", heads=heads, maskable=True),
        ),
    )
    inputs = {"context": random.standard_normal((keys, 8), np.float32)}
    patches = random.standard_normal((queries, 8), np.float32)
    statistics = quantisation.calibrate_graph(graph, [(inputs | {PATCHES: patches}, {})])
    return quantisation.quantise(graph, statistics), inputs, patches


@pytest.mark.parametrize(
    ("queries", "keys", "heads"),
    [(5, 1100, 2), (515, 20, 1), pytest.param(40, 16_384, 1, marks=pytest.mark.slow)],
)
def test_dense_and_sparse_attention_over_many_keys(queries, keys, heads):
    quantised, inputs, patches = lone_attention(queries, keys, heads)
    steps = [Step(), Step(attention="record", mask_threshold=0.5), Step(attention="masked")]
    passes = assert_equal_passes(quantised, SMALL, inputs, [patches, patches, patches * 0.9], {}, steps)
    assert 0.01 < passes[2].pairs_kept / (queries * keys * heads) < 0.6


def test_saturations_are_counted_as_golden_counts_them():
    quantised, inputs, patches = lone_attention(150, 40, 1)
    [done] = assert_equal_passes(
        quantised, SMALL, {"context": 50 * inputs["context"]}, [1000 * patches], {}, DENSE
    )
    assert done.saturations > 0
