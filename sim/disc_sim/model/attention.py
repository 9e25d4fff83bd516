"""The costs of `score` and `mix`, which depend on the keys and masks loaded and on the command before."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, Geometry
from disc.isa.hashes import HASHES
from disc.numbers.formats import GROUP, KEY_BLOCK, Integers
from disc_sim.model import events
from disc_sim.model.code import Command
from disc_sim.model.contents import Contents
from disc_sim.model.cost import Cost, Overlap, counts
from disc_sim.model.lanes import Sweep, sweep
from disc_sim.model.sparsity import Sparsity, block_tiles

LOADS = (isa.LOAD_KEYS, isa.LOAD_HASHED, isa.LOAD_MASKS, isa.LOAD_INDICES)
_MIXES = (isa.MIX, isa.MIX_PACKED, isa.REPLAY)
_PACKED = (isa.SCORE_PACKED, isa.MIX_PACKED, isa.REPLAY)
PRODUCTS = (isa.SCORE, isa.SCORE_PACKED, *_MIXES)
_MODE = ("shift", "masked", "spare_width", "tail", "repeat")
_MEMORY = 3  # commands, after which the lanes' leads and lags are taken to be forgotten
_Kept = tuple[Integers, Integers]
"""Pairs, and the words that their tails take."""


class _Keys(NamedTuple):
    """The pairs of one query, and the words that their tails take."""

    pairs: int
    tails: int


class _Jobs(NamedTuple):
    kept: Any
    """If all rows share a mask, the `_Keys` of its busiest lanes. Otherwise, what masks are sampled by."""
    rows: int
    chunks: int
    tail: bool
    mixing: bool


class _Sample(NamedTuple):
    """Of some tiles' masks."""

    pairs: Integers
    """By row, tile and dispatcher."""
    tails: Integers
    """The words that their tails take, likewise."""
    all_pairs: float = 0
    """Of all lanes, in the mean tile."""
    all_tails: float = 0


class AttentionCosts:
    def __init__(self, geometry: Geometry, contents: Contents, sparsity: Sparsity) -> None:
        self._geometry, self._contents, self._sparsity = geometry, contents, sparsity
        self._keys = _Keys(0, 0), _Keys(0, 0)  # in the busiest lane, and in all
        self._placement = (0, 0, 0, 0)
        self._indices = 0  # their address
        # ST's layer and a constant order of rows, or the identity of SAR's mask
        self._masks: tuple[str | None, int | None] | int = (None, None)
        self._block_masks: dict[int, NDArray[np.bool_]] = {}
        self._mode: tuple[int, ...] = ()
        self._chain: tuple[_Jobs, ...] = ()  # the latest commands that can overlap
        self._keys_in: dict[bytes, tuple[_Keys, _Keys]] = {}
        self._samples: dict[Any, _Sample] = {}
        self._sweeps: dict[tuple[_Jobs, ...], Sweep] = {}
        self._costs: dict[Any, Cost] = {}
        self.samples_masks = True
        self.tile = 0
        """Of the sampled ones, that which the latest masked score took."""
        self.displacement = 0
        """Units from the latest static mask to the one that stands in for it."""

    def load(self, command: Command, rows: int, address: int) -> None:
        """One of LOADS."""
        fields = command.fields
        if command.definition is isa.LOAD_HASHED:
            self._placement = rows, fields["hash"], fields["slot_bits"], fields["multiplier"]
        elif command.definition is isa.LOAD_INDICES:
            self._indices = address
        elif command.definition is isa.LOAD_KEYS:
            if self.samples_masks:
                address, self.displacement = self._contents.stand_in(address)
            if (mask := self._contents.mask(address)) not in self._keys_in:
                bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=KEY_BLOCK, bitorder="little")
                (pairs, tails), paced = self._by_lane_and_dispatcher(bits)
                busiest = _Keys(*(int(each.max()) for each in paced))
                self._keys_in[mask] = busiest, _Keys(int(pairs.sum()), int(tails.sum()))
            self._keys = self._keys_in[mask]
        elif (kept := self._contents.kept_blocks(address)) is not None:
            self._masks, self._block_masks[id(kept)] = id(kept), kept
        else:
            layer = self._contents.layer(address)
            order = self._contents.constant_start(self._indices) if fields["indexed"] else None
            self._masks = (layer, order) if layer in self._sparsity.masks else (None, None)

    def interrupt(self) -> None:
        """The array runs another kind of instruction."""
        self._mode = ()

    def of(self, command: Command, rows: int) -> Cost:
        """One of PRODUCTS. Twin: `disc_hw.array.control.Control`."""
        fields, mixing = command.fields, command.definition in _MIXES
        mode = command.definition in _PACKED, *(fields[name] for name in _MODE)
        joins = mode == self._mode and (mixing or (self._chain[-1].mixing and not fields["export"]))
        busiest = self._keys[0] if fields["tail"] else _Keys(self._keys[0].pairs, 0)
        kept = (self._masks, self._placement) if fields["masked"] else busiest
        jobs = _Jobs(kept, rows, fields["chunks"], bool(fields["tail"]), mixing)
        self._mode, self._chain = mode, (*self._chain[1 - _MEMORY :], jobs) if joins else (jobs,)
        if (key := (command, self._chain, self._keys)) not in self._costs:
            self._costs[key] = self._cost(command, jobs)
        if not fields["masked"] or self.samples_masks:
            return self._costs[key]
        self.tile += not mixing
        return self._on_own_tile(self._costs[key])

    def _on_own_tile(self, mean: Cost) -> Cost:
        """Cores that all took the mean time would stay in step, and so meet at the memory too often."""
        alone, joined = (self._sweep(chain).cycles for chain in (self._chain[-1:], self._chain))
        overlap = mean.overlap and mean.overlap._replace(cycles=int(joined[self.tile % len(joined)]))
        return mean._replace(cycles=int(alone[self.tile % len(alone)]), overlap=overlap)

    def _cost(self, command: Command, jobs: _Jobs) -> Cost:
        (kept, rows, chunks, tail, mixing), fields, width = jobs, command.fields, self._geometry.width
        alone, overlap = self._sweep((jobs,)), None
        if len(self._chain) > 1:
            joined = self._sweep(self._chain)
            shared = max(alone.working - joined.working, 0)
            overlap = Overlap(float(joined.cycles.mean()), joined.draining, shared)
        if fields["masked"]:
            _, _, pairs, tails = self._sample(kept, rows)
        else:
            pairs, tails = (rows * each for each in self._keys[1])
        under_mask, words = fields["masked"] or command.definition in _PACKED, pairs * chunks + tails * tail
        useful = pairs * (chunks * width - fields["spare_width"] + GROUP * tail)
        added = counts(
            working=alone.working,
            useful=PLANES * useful,
            padding=PLANES * (words * width - useful),
            pairs_kept=pairs * (mixing and fields["last"] and under_mask),
            **events.of_attention(
                self._geometry, rows * (chunks + tail), pairs, chunks, tails * tail, mixing, fields["first"]
            ),
        )
        return Cost(float(alone.cycles.mean()), added, tail=alone.draining, overlap=overlap)

    def _sweep(self, chain: tuple[_Jobs, ...]) -> Sweep:
        if chain not in self._sweeps:
            kept, rows, chunks, tail, mixing = chain[-1]
            before = self._sweep(chain[:-1]) if len(chain) > 1 else None
            pairs, tails, _, _ = self._sample(kept, rows)
            self._sweeps[chain] = sweep(
                self._geometry, pairs, tails if tail else None, chunks, mixing, before
            )
        return self._sweeps[chain]

    def _sample(self, kept: Any, rows: int) -> _Sample:
        if isinstance(kept, _Keys):
            return _Sample(np.full((rows, 1, 1), kept.pairs), np.full((rows, 1, 1), kept.tails))
        if (kept, rows) not in self._samples:
            masks, (keys, hash_number, slot_bits, multiplier) = kept
            if isinstance(masks, int):
                tiles = block_tiles(self._block_masks[masks], rows, keys)
            else:
                queries = None if masks[1] is None else self._contents.indices(masks[1])
                tiles = self._sparsity.mask_tiles(masks[0], rows, keys, queries)
            placed, lanes = list(HASHES.values())[hash_number], self._geometry.lanes
            banks, slots = placed(np.arange(keys), lanes.bit_length() - 1, slot_bits, multiplier)
            bits = np.zeros((KEY_BLOCK, rows, len(tiles)), np.bool_)
            bits[slots * lanes + banks] = tiles.T
            by_lane, paced = self._by_lane_and_dispatcher(bits)
            pairs, tails = (np.ascontiguousarray(np.moveaxis(each, 0, -1)) for each in paced)
            self._samples[kept, rows] = _Sample(pairs, tails, *(each.sum() / len(tiles) for each in by_lane))
        return self._samples[kept, rows]

    def _by_lane_and_dispatcher(self, bits: NDArray[Any]) -> tuple[_Kept, _Kept]:
        """Of masks whose first axis is a block's places. In lockstep, one dispatcher walks their union."""
        geometry = self._geometry
        words = bits.reshape(geometry.tail_words, geometry.tail_keys, geometry.lanes, *bits.shape[1:])
        by_lane = _kept(words)
        return by_lane, _kept(words.max(2, keepdims=True)) if geometry.lockstep else by_lane


def _kept(words: NDArray[Any]) -> _Kept:
    return words.sum((0, 1), np.int64), words.any(1).sum(0, np.int64)
