"""SAR's static masks as the device takes them, and room for the scores that they keep."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from disc.compiler.keys import KeyPlacement
from disc.compiler.memory import Kind, Matrix, Memory
from disc.compiler.tiling import AttentionTiling
from disc.config import Config
from disc.isa.instructions import Traffic
from disc.numbers.formats import KEY_BLOCK, MASK_BLOCK, SCORE_BITS, ceil_div

_LEAST_RUN = 64  # scores in a row of a transfer; shorter bursts would waste the bus


@dataclass(frozen=True)
class Squares:
    """All queries of a tile share a mask. Tiles are numbered by head, block of keys and queries."""

    config: Config
    """With the hash to use."""
    tile_rows: int
    tiles: int
    """For one head and block of keys."""
    masks: Matrix
    """A row for each tile."""
    lengths: NDArray[np.int64]
    """For each tile, the rows of `scores` that its kept pairs fill."""
    scores: Matrix | None
    peaks: Matrix | None

    @property
    def score_rows(self) -> int:
        """From one tile's scores to the next's."""
        return self.tile_rows * KEY_BLOCK // _run(self.config)


def _run(config: Config) -> int:
    return max(config.geometry.result_width, _LEAST_RUN)


def plan_squares(
    memory: Memory,
    config: Config,
    kept: NDArray[np.bool_],
    queries: int,
    keys: int,
    head_width: int,
    storing: bool,
) -> Squares:
    """`kept` is `Attention.blocks`."""
    if config.lanes <= MASK_BLOCK:  # then every square gives all lanes the same work
        config = replace(config, hash="modulo")
    geometry, starts = config.geometry, range(0, keys, KEY_BLOCK)
    placements = [KeyPlacement(config, min(keys - start, KEY_BLOCK)) for start in starts]
    most = min(AttentionTiling(geometry, head_width, each.span).rows for each in placements)
    tile_rows = 1 << min(most, MASK_BLOCK, geometry.tile // 2 // placements[0].span).bit_length() - 1

    by_tile = kept[:, np.arange(0, queries, tile_rows) // MASK_BLOCK]
    masks = np.zeros((len(kept), len(placements), by_tile.shape[1], KEY_BLOCK), np.bool_)
    for block, (start, placement) in enumerate(zip(starts, placements, strict=True)):
        masks[:, block][..., placement.columns()] = by_tile[
            ..., (start + np.arange(placement.count)) // MASK_BLOCK
        ]
    busiest = masks.reshape(-1, geometry.key_slots, config.lanes).sum(1).max(1)
    lengths = np.maximum(-(-busiest * tile_rows * config.lanes // _run(config)), 1)

    scores = peaks = None
    if storing:
        rows, traffic = len(lengths) * tile_rows, Traffic.PROBABILITIES
        scores = memory.allocate(rows * ceil_div(KEY_BLOCK, _run(config)), _run(config), Kind.REALS, traffic)
        peaks = memory.allocate(rows, SCORE_BITS // 8, Kind.BYTES, traffic)
    packed = memory.constant(np.packbits(masks, axis=-1, bitorder="little"), Kind.BYTES, Traffic.MASKS)
    return Squares(config, tile_rows, by_tile.shape[1], packed, lengths, scores, peaks)
