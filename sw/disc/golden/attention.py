"""Attention as the device computes it: one block of keys at a time, merged in index order."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from disc.golden import vector
from disc.numbers import formats, tables
from disc.numbers.formats import KEY_BLOCK, NO_SCORE, SCORE_FRACTION_BITS, SCORE_MAX, Floats, Integers

Mask = NDArray[np.bool_]
Scores = NDArray[np.int16]

_PROBABILITY = (tables.PROBABILITY_BYTE << tables.PROBABILITY_SHIFT).astype(np.float64)


@dataclass(frozen=True)
class RowState:
    """Each query's largest score so far, and the sum of its probabilities relative to that."""

    peak: Integers
    total: Integers

    @staticmethod
    def empty(rows: int) -> "RowState":
        return RowState(np.full(rows, NO_SCORE), np.zeros(rows, np.int64))


def reference(peak: Integers) -> Integers:
    """The whole octave at or above a peak, to which probabilities are relative."""
    return -(-peak >> SCORE_FRACTION_BITS)


def score(queries: Floats, keys: Floats, shift: int, kept: Mask | None = None) -> tuple[Scores, int]:
    """Q·Kᵀ / 2**shift, ties upward, NO_SCORE where not `kept`; and how many scores saturated."""
    exact = np.multiply(queries, 2.0**-shift, dtype=np.float64) @ keys.astype(np.float64).T
    exact += 0.5
    np.floor(exact, out=exact)
    saturations = 0
    if max(exact.max(initial=0), -exact.min(initial=0)) > SCORE_MAX:
        saturations = np.count_nonzero(np.abs(exact if kept is None else exact[kept]) > SCORE_MAX)
        np.clip(exact, -SCORE_MAX, SCORE_MAX, out=exact)
    scores = exact.astype(np.int16)
    return scores if kept is None else scores * kept + np.int16(NO_SCORE) * ~kept, int(saturations)


def mix(scores: Scores, values: Floats) -> tuple[Floats, RowState]:
    """One block's unnormalised P·V as reals, with its peaks and totals."""
    peak = scores.max(-1).astype(np.int64)
    top = reference(peak) << SCORE_FRACTION_BITS
    probabilities = _PROBABILITY.take(top[:, None] - scores, mode="clip")
    low = top - NO_SCORE < tables.DISTANCES  # in the other rows, NO_SCORE reads the table's last zero
    probabilities[low] *= scores[low] != NO_SCORE
    sums = vector.from_integer(probabilities @ values.astype(np.float64), formats.SUM_SHIFT)
    return sums, RowState(peak, probabilities.sum(-1).astype(np.int64))


def weigh(past: RowState, block: RowState) -> tuple[RowState, Integers, Integers]:
    """The state after one more block, and the octaves by which the past and the block decay."""
    peak = np.maximum(past.peak, block.peak)
    past_decay = np.minimum(reference(peak) - reference(past.peak), formats.MAX_DECAY)
    block_decay = np.minimum(reference(peak) - reference(block.peak), formats.MAX_DECAY)
    total = (past.total >> past_decay) + (block.total << formats.TOTAL_GUARD_BITS >> block_decay)
    return RowState(peak, total), past_decay, block_decay


def merge(past: Floats, past_decay: Integers, block: Floats, block_decay: Integers) -> Floats:
    def decayed(x: Floats, octaves: Integers) -> Floats:
        return vector.multiply(x, 2.0 ** -octaves[:, None])

    return vector.add(decayed(past, past_decay), decayed(block, block_decay))


def gain(state: RowState, lower: int = 0) -> Floats:
    """What the merged sums are multiplied by at the end: the softmax's division, `lower` octaves down."""
    exponent, mantissa = vector.split(vector.from_integer(state.total, formats.SUM_SHIFT))
    octaves = formats.TOTAL_GUARD_BITS + formats.ATTENTION_GAIN_SHIFT - exponent
    return formats.to_real(tables.RECIPROCAL[mantissa] * 2.0 ** (octaves - lower))


def cutoff(state: RowState, log_threshold: int) -> Integers:
    """The least score that ST keeps in each row. The row's peak is always kept."""
    exponent, mantissa = vector.split(vector.from_integer(state.total, formats.SUM_SHIFT))
    octaves = reference(state.peak) + exponent
    level = (octaves << formats.LOG_FRACTION_BITS) + tables.LOGARITHM[mantissa] + log_threshold
    least = -(-level >> formats.LOG_FRACTION_BITS - SCORE_FRACTION_BITS)
    return np.minimum(np.maximum(least, NO_SCORE), state.peak)


@dataclass(frozen=True)
class Attended:
    operands: Floats
    saturations: int
    recorded: Mask | None
    score_saturations: int
    """The scores' share of `saturations`."""


def attend(
    queries: Floats,
    keys: Floats,
    values: Floats,
    shift: int,
    kept: Mask | None = None,
    log_threshold: int | None = None,
    lower: int = 0,
    limit: int = formats.LINEAR_LIMIT,
) -> Attended:
    """One head for a slice of the queries, over the `kept` pairs; records a mask if given a threshold."""
    state = RowState.empty(len(queries))
    merged = np.zeros((len(queries), values.shape[1]), np.float32)
    saturations = 0
    blocks: list[Scores] = []
    for start in range(0, len(keys), KEY_BLOCK):
        block = slice(start, start + KEY_BLOCK)
        scores, saturated = score(queries, keys[block], shift, None if kept is None else kept[:, block])
        sums, block_state = mix(scores, values[block])
        state, past_decay, block_decay = weigh(state, block_state)
        merged = merge(merged, past_decay, sums, block_decay)
        saturations += saturated
        if log_threshold is not None:
            blocks.append(scores)
    operands, saturated = vector.quantise(vector.multiply(merged, gain(state, lower)[:, None]), limit)
    recorded = None if log_threshold is None else np.hstack(blocks) >= cutoff(state, log_threshold)[:, None]
    return Attended(operands, saturations + saturated, recorded, saturations)
