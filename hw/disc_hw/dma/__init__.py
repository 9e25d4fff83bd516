"""Moves rows between memory and the buffers, and fetches instructions.

loads:   Rows -> Reader (Requester, Cutter, a ring of beats) -> Loader -> buffers
stores:  Rows -> Writer (Requester, Cutter, a ring of beats) <- Storer <- OUT
"""

from disc_hw.dma.dma import Dma

__all__ = ["Dma"]
