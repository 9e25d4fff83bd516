"""Runs a graph on golden and on the RTL, and requires the same bits."""

from contextlib import closing

import models
import numpy as np

from disc.device import DeviceOptions
from disc.families import import_transformer
from disc.golden.backend import GoldenBackend
from disc.operators import Step
from disc.rtl_backend import RtlBackend

DENSE = [Step()]
RENEW = Step(tokens="renew", attention="record", mask_threshold=1.0)
REUSE = Step(tokens="reuse", token_threshold=0.25, attention="masked")
METHODS = {
    "dense": DENSE * 2,
    "ctr": [Step(tokens="renew"), *[Step(tokens="reuse", token_threshold=0.25)] * 2],
    "st": [Step(attention="record", mask_threshold=1.0), Step(attention="masked")],
    "disc": [RENEW, REUSE, REUSE, RENEW],
}


def drifting(patches, count, seed=0):
    """Patches for each step; about half of the tokens move by more than REUSE's threshold."""
    random = np.random.default_rng(seed)
    series = [patches]
    for _ in range(count - 1):
        moves = np.where(random.random((len(patches), 1)) < 0.5, 0.5, 0.01).astype(np.float32)
        series.append(series[-1] + moves * random.choice(np.float32([-1, 1]), patches.shape))
    return series


def assert_equal_passes(quantised, config, inputs, patches, conditioning, steps, options=None, layers=True):
    """Returns the RTL's passes. With `layers`, every result is compared, not only the output."""
    backends = GoldenBackend(quantised), RtlBackend(quantised, config, options or DeviceOptions())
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
    return got


def assert_equal_on(module, config, steps, size=None, text_tokens=5, **how):
    denoiser = import_transformer(module)
    condition, latent = (
        models.condition(denoiser, text_tokens=text_tokens),
        models.latent(denoiser, size=size),
    )
    size = latent.shape[1:]
    return assert_equal_passes(
        models.quantised(denoiser),
        config,
        denoiser.inputs(condition, *size),
        drifting(denoiser.patchify(latent), len(steps)),
        denoiser.conditioning(500, condition, *size),
        steps,
        **how,
    )
