"""How a block of keys is spread over the banks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from disc.config import Config
from disc.isa.hashes import HASHES
from disc.numbers.formats import KEY_BLOCK

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class KeyPlacement:
    config: Config
    count: int
    """Keys in the block."""

    @property
    def span(self) -> int:
        """The places that the hash ranges over, which are the columns of the block's scores."""
        return max(1 << (self.count - 1).bit_length(), self.config.geometry.result_width)

    @property
    def slots(self) -> int:
        return self.span // self.config.lanes

    @property
    def multiplier(self) -> int:
        """The odd number nearest 0.618 · span, which spreads any run of keys most evenly (Knuth)."""
        return int(_GOLDEN_RATIO * self.span) | 1

    @property
    def load_fields(self) -> dict[str, int]:
        return {
            "slots": self.slots,
            "slot_bits": self.slots.bit_length() - 1,
            "hash": list(HASHES).index(self.config.hash),
            "multiplier": self.multiplier,
        }

    def columns(self) -> NDArray[np.int64]:
        """Each key's column, in scores and in masks."""
        lanes, hashed = self.config.lanes, HASHES[self.config.hash]
        bank, slot = hashed(
            np.arange(self.count), lanes.bit_length() - 1, self.slots.bit_length() - 1, self.multiplier
        )
        return slot * lanes + bank

    def occupied(self) -> NDArray[np.uint8]:
        return np.isin(np.arange(KEY_BLOCK), self.columns()).astype(np.uint8)
