"""Moves rows between memory and the buffers, and fetches instructions.

loads:   Rows -> Reader (Requester, Cutter, a ring of beats) -> Loader -> buffers
stores:  Rows -> Writer (Requester, Cutter, a ring of beats) <- Storer <- OUT
"""

from disc_hw.dma.dma import Dma
from disc_hw.dma.loader import FETCH_INSTRUCTIONS

__all__ = ["FETCH_INSTRUCTIONS", "Dma"]
