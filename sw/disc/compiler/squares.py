"""SAR's static masks as the device takes them, and room for the scores that they keep."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from disc.compiler.keys import KeyPlacement
from disc.compiler.memory import Kind, Matrix, Memory
from disc.compiler.tiling import AttentionTiling
from disc.config import Config
from disc.errors import UserError
from disc.isa.instructions import MULTIPLICAND_BITS, Traffic
from disc.numbers.formats import KEY_BLOCK, MASK_BLOCK, SCORE_BITS, ceil_div

_LEAST_RUN = 64  # scores in a row of a transfer; shorter bursts would waste the bus

_Tiles = tuple[int, NDArray[np.uint8], NDArray[np.int64]]
"""The rows in a tile, and the tiles' packed masks and lengths."""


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


class SquarePlanner:
    """Neighbouring layers that share one mask, as the cycle model's do, share the work of cutting it up."""

    def __init__(self, memory: Memory, config: Config) -> None:
        # With so few lanes, every square then gives all of them the same work.
        self._config = replace(config, hash="modulo") if config.lanes <= MASK_BLOCK else config
        self._memory = memory
        self._latest: tuple[NDArray[np.bool_], tuple[int, ...], _Tiles] | None = None

    def plan(
        self, kept: NDArray[np.bool_], queries: int, keys: int, head_width: int, storing: bool
    ) -> Squares:
        """`kept` is `Attention.blocks`."""
        memory, config, sizes = self._memory, self._config, (queries, keys, head_width)
        if self._latest is None or self._latest[0] is not kept or self._latest[1] != sizes:
            self._latest = kept, sizes, _cut(config, kept, *sizes)
        tile_rows, masks, lengths = self._latest[2]
        if len(lengths) > 2**MULTIPLICAND_BITS:  # a register holds the tile's number, and multiplies it
            raise UserError(
                f"SAR would cut one attention into {len(lengths):,} tiles, and a program can count "
                f"{2**MULTIPLICAND_BITS:,}; choose a smaller picture or another method"
            )

        scores = peaks = None
        if storing:
            rows, run, traffic = len(lengths) * tile_rows, _run(config), Traffic.PROBABILITIES
            scores = memory.allocate(rows * ceil_div(KEY_BLOCK, run), run, Kind.REALS, traffic)
            peaks = memory.allocate(rows, SCORE_BITS // 8, Kind.BYTES, traffic)
        packed = memory.constant(masks, Kind.BYTES, Traffic.MASKS)
        return Squares(config, tile_rows, masks.shape[2], packed, lengths, scores, peaks)


def _cut(config: Config, kept: NDArray[np.bool_], queries: int, keys: int, head_width: int) -> _Tiles:
    geometry, starts = config.geometry, range(0, keys, KEY_BLOCK)
    placements = [KeyPlacement(config, min(keys - start, KEY_BLOCK), keys) for start in starts]
    most = min(AttentionTiling(geometry, head_width, each.span).rows for each in placements)
    tile_rows = 1 << min(most, MASK_BLOCK, geometry.tile // 2 // placements[0].span).bit_length() - 1

    square_rows, masks, busiest = np.arange(0, queries, tile_rows) // MASK_BLOCK, [], []
    for start, placement in zip(starts, placements, strict=True):
        squares = np.zeros(KEY_BLOCK, np.int64)
        squares[placement.columns()] = (start + np.arange(placement.count)) // MASK_BLOCK
        bits = kept.take(squares, 2) & placement.occupied().view(np.bool_)
        masks.append(np.packbits(bits, axis=-1, bitorder="little")[:, square_rows])
        by_lane = bits.reshape(*bits.shape[:2], geometry.key_slots, config.lanes).sum(2, dtype=np.uint8)
        busiest.append(by_lane.max(2)[:, square_rows])
    pairs = np.stack(busiest, 1).ravel().astype(np.int64) * tile_rows * config.lanes
    return tile_rows, np.ascontiguousarray(np.stack(masks, 1)), np.maximum(-(-pairs // _run(config)), 1)
