"""Runs a graph on golden and on the RTL, and requires the same bits."""

from contextlib import closing
from dataclasses import replace

import numpy as np

import models
from disc import quantisation
from disc.config import KIB, PRESETS
from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.families import import_transformer
from disc.golden.backend import GoldenBackend
from disc.isa.registers import cycles_by_cause
from disc.methods import fmdq
from disc.operators import PATCHES, Attention, Graph, Linear, Quantise, Step, work

FOUR_CORES = replace(PRESETS["tiny"], cores=4, ports=3, scratchpad=16 * KIB)
FOUR_CORES_TOML = 'preset = "tiny"\ncores = 4\nports = 3\nscratchpad = "16 KiB"'
SHARING = replace(PRESETS["tiny"], cores=6, scratchpad=8 * KIB, multicast=True)
DENSE = [Step()]
RENEW = Step(tokens="renew", attention="record", mask_threshold=1.0)
REUSE = Step(tokens="reuse", token_threshold=0.25, attention="masked")
STORE, REPLAY = Step(attention="store"), Step(attention="replay")
METHODS = {
    "dense": DENSE * 2,
    "ctr": [Step(tokens="renew"), *[Step(tokens="reuse", token_threshold=0.25)] * 2],
    "st": [Step(attention="record", mask_threshold=1.0), Step(attention="masked")],
    "disc": [RENEW, REUSE, REUSE, RENEW],
}


def differences(everywhere=True, **settings):
    return lambda graph, _: fmdq.differential(graph, everywhere, **settings)


def block_masks(graph, row_counts):
    """The graph with random masks for SAR."""
    random = np.random.default_rng(0)

    def masked(op):
        shape = op.block_shape(row_counts)
        return replace(op, blocks=(random.random(shape) < 0.4) | np.eye(*shape[1:], dtype=bool))

    return replace(
        graph, body=tuple(masked(op) if getattr(op, "maskable", False) else op for op in graph.body)
    )


def dstar(graph, row_counts):
    return block_masks(differences(short=True)(graph, row_counts), row_counts)


WHOLE_METHODS = {
    "dense": (METHODS["dense"], None),
    "disc": ([RENEW, REUSE, REUSE], None),
    "dstar": ([STORE, REPLAY, STORE], dstar),
    "fast": (DENSE * 2, differences()),
}
"""Each one's steps, and its `adapt`."""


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


def drifting(patches, count, seed=0):
    """Patches for each step; about half of the tokens move by more than REUSE's threshold."""
    random = np.random.default_rng(seed)
    series = [patches]
    for _ in range(count - 1):
        moves = np.where(random.random((len(patches), 1)) < 0.5, 0.5, 0.01).astype(np.float32)
        series.append(series[-1] + moves * random.choice(np.float32([-1, 1]), patches.shape))
    return series


def assert_equal_passes(
    quantised,
    config,
    inputs,
    patches,
    conditioning,
    steps,
    options=None,
    layers=True,
    forced=True,
):
    """Returns the RTL's passes. With `layers`, every result is compared, not only the output.

    If `forced`, layers run on differences even where that does not pay.
    """
    quantised = replace(quantised, graph=replace(quantised.graph, differences_forced=forced))
    backends = (
        GoldenBackend(quantised),
        RtlBackend(quantised, config, options or DeviceOptions()),
    )
    runs = []
    for backend in backends:
        seen = []
        observer = (lambda *result, seen=seen: seen.append(result)) if layers else None
        with closing(backend.open(len(patches[0]), inputs, set(steps), observer)) as branch:
            runs.append(
                ([branch.forward(p, conditioning, s) for p, s in zip(patches, steps, strict=True)], seen)
            )
    (expected, expected_layers), (got, got_layers) = runs
    for index, (want, have) in enumerate(zip(expected_layers, got_layers, strict=True)):
        assert have[0] == want[0]
        np.testing.assert_array_equal(have[2], want[2], f"rows of result {index}, {want[0]}")
        np.testing.assert_array_equal(have[1], want[1], f"result {index}, {want[0]}")
    for want, have in zip(expected, got, strict=True):
        np.testing.assert_array_equal(have.output, want.output)
        assert np.isfinite(have.output).all() and have.output.any()
        for count in ("tokens_computed", "pairs_kept", "saturations"):
            assert getattr(have, count) == getattr(want, count), count
        assert sum(cycles_by_cause(have.counters, config.multipliers).values()) == have.counters["cycles"]
        # Each core counts a shared read by the program, and the ports by what they carry.
        by_tensor = sum(size for profile in have.profiles for size in profile.traffic.values())
        assert by_tensor == have.counters["read_bytes"] + have.counters["written_bytes"] or not have.profiles
        assert have.widths.items() <= want.widths.items()
        assert have.widths == want.widths or not forced
    return got


def adapted(denoiser, size, text_tokens=5, adapt=None):
    """A method's graph, its inputs and its row counts. `adapt` takes the plain graph and its row counts."""
    inputs = denoiser.inputs(models.condition(denoiser, text_tokens=text_tokens), *size)
    graph, tokens = denoiser.graph, denoiser.tokens(*size)
    graph = adapt(graph, work.row_counts(graph, tokens, inputs)) if adapt else graph
    return graph, inputs, work.row_counts(graph, tokens, inputs)


def assert_equal_on(module, config, steps, size=None, text_tokens=5, adapt=None, **how):
    denoiser = import_transformer(module)
    latent = models.latent(denoiser, size=size)
    size = latent.shape[1:]
    statistics = quantisation.calibrate(denoiser, quantisation.synthetic_samples(denoiser))
    graph, inputs, _ = adapted(denoiser, size, text_tokens, adapt)
    conditioning = denoiser.conditioning(500, models.condition(denoiser, text_tokens=text_tokens), *size)
    patches = drifting(denoiser.patchify(latent), len(steps))
    return assert_equal_passes(
        quantisation.quantise(graph, statistics), config, inputs, patches, conditioning, steps, **how
    )
