"""The formats and golden's arithmetic against exact results, which their hardware twins cannot check."""

import numpy as np
import pytest
import torch

import models
from disc.golden import attention, vector
from disc.numbers import formats
from disc.numbers.formats import REAL_MAX, REAL_MIN, to_real

CODES = np.array([0, *range(512, 2**15), *range(2**15 + 512, 2**16)])
OCTAVE = 2**formats.SCORE_FRACTION_BITS


def test_every_real_survives_its_code_and_rounding():
    reals = formats.decode_reals(CODES)
    np.testing.assert_array_equal(formats.encode_reals(reals), CODES)
    np.testing.assert_array_equal(to_real(reals), reals)
    assert (reals[1], reals.max()) == (REAL_MIN, REAL_MAX)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_reals_round_ties_away_from_zero_flush_and_saturate(dtype, sign):
    reals = sign * formats.decode_reals(range(512, 2**15)).astype(dtype)
    ties = (reals[:-1] + reals[1:]) / 2
    np.testing.assert_array_equal(to_real(ties), reals[1:])
    np.testing.assert_array_equal(to_real(np.nextafter(ties, dtype(0))), reals[:-1])
    assert list(to_real(sign * np.array([REAL_MIN / 2, 1e30], dtype))) == [0, sign * REAL_MAX]


def test_a_group_shares_the_least_exponent_that_holds_it():
    groups = np.zeros((4, 8), np.float32)
    groups[:, :3] = [[127.5, -0.5, 0.25], [128, -1, 3], [-1016, 4, 3], [1024, -5000, 12]]
    operands, saturations = vector.quantise(groups, formats.VALUE_LIMIT)
    assert operands[:, :3].tolist() == [[127, -1, 0], [128, -2, 4], [-1016, 8, 0], [1016, -1016, 16]]
    assert saturations == 1
    np.testing.assert_array_equal(formats.decode_operands(formats.encode_operands(operands)), operands)


@pytest.mark.parametrize("form", ["tanh", "none"])
def test_gelu_is_close_to_both_of_its_forms(form):
    x = formats.decode_reals(CODES)
    exact = torch.nn.functional.gelu(torch.from_numpy(x).double(), approximate=form).numpy()
    allowed = REAL_MIN + np.minimum(np.abs(x) * 0.005, 0.004 + np.abs(x) / 1024)
    assert (np.abs(vector.gelu(x) - exact) <= allowed).all()


def attend(octaves, values, **options):
    """Golden's attention for one query, whose scores are `octaves`, and the same in floats."""
    keys = np.zeros((len(octaves), 8), np.float32)
    keys[:, 0], keys[:, 1] = np.divmod(np.rint(np.multiply(octaves, OCTAVE)), 64)
    query = np.array([[64, 1, 0, 0, 0, 0, 0, 0]], np.float32)
    exact = torch.tensor(octaves * np.log(2)).softmax(0).numpy()
    attended = attention.attend(query, keys, values, 0, **options)
    assert attended.saturations == 0
    return attended.operands[0] / 2**formats.ATTENTION_GAIN_SHIFT, exact @ values, attended.recorded, exact


def some_values(keys, mean=0.0):
    reals = to_real(np.random.default_rng(keys).normal(mean, 50, (keys, 72)))
    return vector.quantise(reals, formats.VALUE_LIMIT)[0]


def with_sink(octaves, at):
    scores = np.random.default_rng(1).normal(0, 1, 16_384)
    scores[at] = octaves
    return scores


ROWS = {
    "flat": np.full(16_384, 3.3),
    "flat and ragged": np.full(16_384 - 255, -70.0),
    "spread": np.random.default_rng(0).normal(0, 3, 16_384),
    "rising": np.linspace(-20, 20, 16_384),
    "one-hot": with_sink(100, 9000),
    "sink first": with_sink(14, 0),  # the tail holds about half of the mass
    "sink last": with_sink(14, -1),
    "heavy sink first": with_sink(18, 0),
}


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("tail_mean", [0, 100])
def test_softmax_is_close_to_float(row, tail_mean):
    values = some_values(len(ROWS[row]), tail_mean)
    values[ROWS[row].argmax()] = some_values(1)
    got, exact, _, _ = attend(ROWS[row], values)
    print(f"{row}, values about {tail_mean}: {models.snr(got, exact):.1f} dB")
    assert models.snr(got, exact) > 30


@pytest.mark.parametrize("threshold", [0.1, 1, 30])
def test_masks_differ_from_float_only_beside_the_threshold(threshold):
    least = threshold / 16_384
    *_, [kept], exact = attend(
        ROWS["spread"], some_values(16_384), log_threshold=formats.log_threshold(least)
    )
    assert exact[kept].min() > least / 1.04
    assert exact[~kept].max() < least * 1.04


def test_masked_keys_never_count_even_beside_the_lowest_score():
    scores = np.array([[-formats.SCORE_MAX, formats.NO_SCORE], [0, formats.NO_SCORE]], np.int16)
    sums, _ = attention.mix(scores, np.array([[0], [100]], np.float32))
    assert not sums.any()


def test_only_kept_scores_count_as_saturated():
    queries, keys = np.full((1, 8), 2**13, np.float32), np.full((3, 8), -(2**13), np.float32)
    scores, saturations = attention.score(queries, keys, 0, np.array([[True, False, True]]))
    assert scores.tolist() == [[-formats.SCORE_MAX, formats.NO_SCORE, -formats.SCORE_MAX]]
    assert saturations == 2


def test_the_longest_row_of_extreme_values_overflows_nothing():
    values = np.full((formats.MAX_TOKENS, 8), -1016, np.float32)
    got, exact, _, _ = attend(np.zeros(formats.MAX_TOKENS), values)
    np.testing.assert_allclose(got, exact, rtol=0.01)
