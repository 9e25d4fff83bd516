"""Commands for the array's bench, each with its buffers' contents and what golden expects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from disc.golden import attention, vector
from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, Buffer, Geometry
from disc.isa.hashes import HASHES
from disc.numbers import differences, formats
from disc.numbers.formats import GROUP, INT8_MAX, KEY_BLOCK, MASK_BLOCK, Floats, Integers, ceil_div
from disc_sim.benches.buffers import to_words

MASK_KINDS = ("none", "random", "sparse", "empty", "one_hot")
LONGEST_REDUCTION = 4608  # DiT-XL's second feed-forward layer


@dataclass(frozen=True)
class Operands:
    """Rows of int8 values, with an exponent for each group."""

    values: Integers
    exponents: Integers

    @property
    def floats(self) -> Floats:
        return np.ldexp(self.values, self.exponents.repeat(GROUP, axis=1)).astype(np.float32)

    def words(self, width: int, chunks: range) -> Any:
        """By row and chunk."""
        values = np.array(to_words(self.values.reshape(-1, GROUP), 8), object)
        groups = values + (self.exponents.ravel().astype(object) << 8 * GROUP)
        groups = groups.reshape(len(self.values), -1, width // GROUP)[:, chunks]
        words = to_words(groups.reshape(-1, width // GROUP), 8 * GROUP + formats.GROUP_EXPONENT_BITS)
        return np.array(words, object).reshape(len(self.values), -1)


@dataclass
class Step:
    instruction: isa.Instruction
    rows: int
    fields: dict[str, int]
    banks: Any
    """Words by column (slot·lanes + bank) and chunk."""
    buffers: dict[Buffer, list[int]]
    kept: Any
    """By row and column."""
    results: Any = None
    """Codes by row, as they lie in RESULTS; -1 where anything may lie."""
    block_state: attention.RowState | None = None
    counters: dict[str, int] = field(default_factory=dict)
    loaded: Any = None
    """What is put in SUMS before, and what is `stored` from there after."""
    stored: Any = None
    short: bool = False
    """Whether those two are the codes of short sums."""
    slices: Any = None
    """By row and chunk."""

    def tail_words(self, geometry: Geometry, together: bool = False) -> Integers:
        """By row and lane, or for all lanes `together`."""
        kept = np.pad(self.kept, ((0, 0), (0, KEY_BLOCK - self.kept.shape[1])))
        words = kept.reshape(self.rows, -1, geometry.tail_keys, geometry.lanes).any(2)
        return (words.max(2, keepdims=True) if together else words).sum(1)

    def products(self, geometry: Geometry) -> dict[str, int]:
        """The counts of 2×8-bit products."""
        chunks = self.fields["chunks"]
        planes = np.full((self.rows, chunks), PLANES) if self.slices is None else self.slices
        widths = geometry.width - (np.arange(chunks) == chunks - 1) * self.fields.get("spare_width", 0)
        columns = self.kept.sum(1)
        useful = int((columns - self.fields.get("spare_lanes", 0)) @ planes @ widths)
        made = int((columns @ planes).sum()) * geometry.width
        if self.fields.get("tail"):
            useful += PLANES * GROUP * int(columns.sum())
            made += PLANES * geometry.width * int(self.tail_words(geometry).sum())
        return {"useful": useful, "padding": made - useful}


def _short_codes(sums: Integers) -> Integers:
    shifts = differences.short_shifts(sums)
    mantissas = (sums >> shifts) % 2**formats.SHORT_MANTISSA_BITS
    return mantissas | np.searchsorted(formats.SHORT_SHIFTS, shifts) << formats.SHORT_MANTISSA_BITS


class Script:
    def __init__(self, geometry: Geometry, seed: int) -> None:
        self._geometry, self._random = geometry, np.random.default_rng(seed)

    def matmul(self) -> Iterator[Step]:
        geometry = self._geometry
        columns = geometry.lanes * self._up_to(min(geometry.tile_columns // geometry.lanes, 9))
        length = geometry.width * self._up_to(6)
        yield from self._matmul(*self._factors(self._up_to(geometry.tile_rows), columns, length))

    def _factors(self, rows: int, columns: int, length: int) -> tuple[Operands, Operands]:
        limit = int(self._random.choice([0, formats.LINEAR_LIMIT]))
        return self._operands(rows, length, limit), self._operands(columns, length, 0)

    def full_matmul(self) -> Iterator[Step]:
        geometry = self._geometry
        operands = self._operands(geometry.tile_rows, 2 * geometry.width, formats.LINEAR_LIMIT)
        yield from self._matmul(operands, self._operands(geometry.tile_columns, 2 * geometry.width, 0))

    def extreme_matmul(self) -> Iterator[Step]:
        """The largest sums of both signs, and one in which huge terms cancel and leave a small one."""
        length = formats.round_up(LONGEST_REDUCTION, 2 * self._geometry.width)
        rows = min(self._geometry.tile_rows, 3)
        values = np.full((3, length), INT8_MAX) * np.array([[-1], [1], [1]])
        exponents = np.full((3, length // GROUP), formats.LINEAR_LIMIT)
        values[2, length // 2 :] *= -1
        exponents[2, [0, -1]], values[2, 0] = 0, 126
        weights = np.resize([INT8_MAX, -INT8_MAX - 1], (self._geometry.lanes, 1)).repeat(length, axis=1)
        yield from self._matmul(
            Operands(values[:rows], exponents[:rows]), Operands(weights, 0 * weights[:, ::GROUP])
        )

    def _matmul(self, operands: Operands, weights: Operands) -> Iterator[Step]:
        (rows, length), columns, width = operands.values.shape, len(weights.values), self._geometry.width
        slots = columns // self._geometry.lanes
        exact = operands.floats.astype(np.int64) @ weights.values.T
        for chunks, ends in self._split(length, rows, slots):
            buffers = {Buffer.OPERANDS: operands.words(width, chunks).ravel().tolist()}
            fields = dict(chunks=len(chunks), slots=slots, **ends, **self._spare())
            step = Step(
                isa.MATMUL, rows, fields, weights.words(width, chunks), buffers, np.ones(exact.shape, bool)
            )
            if ends["last"]:
                step.results = self._padded(
                    formats.encode_reals(vector.from_integer(exact, formats.SUM_SHIFT))
                )
            yield step

    def sliced(self, bits: int | None) -> Iterator[Step]:
        """Differences that all take so many `bits`, or any number up to the widest."""
        geometry, random = self._geometry, self._random
        slots = self._up_to(min(geometry.tile_columns // geometry.lanes, geometry.bank_words, 9))
        rows = self._up_to(geometry.tile_rows)
        chunks = self._up_to(min(geometry.tile_chunks, geometry.bank_words // slots, 4))
        columns = slots * geometry.lanes
        before, after, weights = self._changes(rows, columns, chunks, bits)
        delta = (after.floats - before.floats).astype(np.int64)
        short, shape = bool(random.integers(2)), (rows, geometry.tile_columns)
        loaded = random.integers(-(2**30), 2**30, shape) >> random.integers(31, size=shape) * short
        loaded = differences.shortened(loaded) if short else loaded
        stored = loaded + np.pad(delta @ weights.values.T, ((0, 0), (0, geometry.tile_columns - columns)))
        words = delta.reshape(rows, chunks, geometry.width)
        slices = sum(
            ((words < -half) | (words >= max(half, 1))).any(-1) * 1 for half in (0, *2 * 4 ** np.arange(7))
        )

        def packed(operands: Operands) -> Any:
            return operands.words(geometry.width, range(chunks))

        buffers = {
            Buffer.OPERANDS: packed(after).ravel().tolist(),
            Buffer.PREVIOUS: packed(before).ravel().tolist(),
        }
        fields = dict(chunks=chunks, slots=slots, **self._spare())
        step = Step(isa.SLICED, rows, fields, packed(weights), buffers, np.ones((rows, columns), bool))
        step.loaded, step.stored = map(_short_codes, (loaded, stored)) if short else (loaded, stored)
        step.short, step.slices = short, slices
        step.results = self._padded(formats.encode_reals(vector.from_integer(stored, formats.SUM_SHIFT)))
        yield step

    def _changes(
        self, rows: int, columns: int, chunks: int, bits: int | None
    ) -> tuple[Operands, Operands, Operands]:
        """The operands before and after, and the weights."""
        geometry, random, length = self._geometry, self._random, chunks * self._geometry.width
        before = self._operands(rows, length, formats.COARSE_LIMIT if bits is None else 0)
        if bits is None:
            half = random.choice([0, 0, 2, 8, 32, 256], (rows, chunks)).repeat(geometry.width, 1)
            values = np.clip(before.values + random.integers(-half, np.maximum(half, 1)), -INT8_MAX, INT8_MAX)
            jumps = (half[:, ::GROUP] == 256) * random.integers(
                formats.COARSE_LIMIT + 1, size=before.exponents.shape
            )
            after = Operands(values, np.maximum(before.exponents * (half[:, ::GROUP] != 256), jumps))
        else:
            before = Operands(np.abs(before.values), before.exponents)
            after = Operands(before.values - 2**bits // 2, before.exponents)
        return before, after, self._operands(columns, length, 0)

    def _spare(self) -> dict[str, int]:
        lanes, width = self._geometry.lanes, self._geometry.width
        return dict(spare_lanes=self._up_to(lanes) - 1, spare_width=self._up_to(width) - 1)

    def attend(
        self,
        hash_name: str,
        mask_kind: str,
        count: int | None = None,
        extreme: bool = False,
        packed: bool = False,
        tail: bool = False,
    ) -> Iterator[Step]:
        """One block of `count` keys. With `extreme`, equal scores meet the largest values.

        With `packed`, the scores are also replayed. With `tail`, the head ends in one if it can.
        """
        geometry, random = self._geometry, self._random
        count = count or int(
            random.choice([1, *random.integers(1, 65, 4), *random.integers(65, KEY_BLOCK + 1, 1)])
        )
        places, span = self._places(hash_name, count)
        slots, length = span // geometry.lanes, geometry.width * self._up_to(3)
        widest = formats.round_up(max(span, length), geometry.result_width)
        mixed = formats.round_up(length, geometry.result_width)
        room = min(geometry.score_tiles * geometry.tile // span, geometry.tile // mixed)
        rows = self._up_to(min(room, geometry.tile_rows, 2 * geometry.slack + 3))
        if packed:
            room = min(geometry.tile, geometry.shape(Buffer.SUMS).words) // widest
            rows = max(min(rows, room, geometry.shape(Buffer.PEAKS).words), 1)
        if widest > geometry.tile:
            rows, length = 1, geometry.width

        full = length // geometry.width - 1
        tail = (
            tail and geometry.tail_keys > 1 and 0 < full * slots <= geometry.bank_words - geometry.tail_words
        )
        rows = min(rows, geometry.shape(Buffer.OPERANDS).words // (full + 1)) if tail else rows
        used = full * geometry.width + GROUP if tail else length  # beyond those lies noise

        # Every place holds something, as the banks keep old words where the block has no key.
        queries, keys, values, shift = self._head(rows, span, length)
        if extreme:
            queries.values[:] = 0
            values.values[:], values.exponents[:] = (
                np.resize([-INT8_MAX, INT8_MAX], length),
                formats.VALUE_LIMIT,
            )

        present = np.isin(np.arange(KEY_BLOCK), places)
        held_row, blocks = (
            int(random.integers(geometry.held_rows - rows + 1)),
            geometry.sar and random.integers(3) == 0,
        )
        numbers = (held_row + np.arange(rows)) // (MASK_BLOCK if blocks else 1)
        held_masks = self._masks(mask_kind, numbers[-1] + 1, places)
        masks = held_masks[numbers]
        kept = (masks & present)[:, :span]
        scores, saturations = attention.score(
            queries.floats[:, :used], keys.floats[places, :used], shift, kept[:, places]
        )
        sums, state = attention.mix(scores, values.floats[places, :used])
        masked, export = int(mask_kind != "none"), int(random.integers(2) and rows * span <= geometry.tile)
        buffers = {
            Buffer.KEYS: to_words([present * 1], 1),
            Buffer.MASKS: to_words(held_masks * 1, 1) * masked,
        }
        common = dict(
            slots=slots, masked=masked, shift=shift, held_row=held_row, blocks=int(blocks), tail=int(tail)
        )
        common |= dict(
            spare_width=0 if tail else self._spare()["spare_width"], repeat=int(random.integers(4) == 0)
        )

        def runs() -> Iterator[tuple[range, dict[str, int]]]:
            whole = range(length // geometry.width), dict(first=1, last=1)
            return iter([whole]) if tail else self._split(length, rows, slots)

        placed = np.full(kept.shape, -1)
        placed[:, places] = np.where(kept[:, places], scores.view(np.uint16).astype(np.int64), -1)
        if packed:  # each lane's kept scores move to its front
            by_lane = placed.reshape(-1, geometry.lanes)
            placed = np.take_along_axis(by_lane, np.argsort(by_lane < 0, axis=0, kind="stable"), 0).reshape(
                1, -1
            )
        score, mixes = (isa.SCORE_PACKED, (isa.MIX_PACKED, isa.REPLAY)) if packed else (isa.SCORE, (isa.MIX,))

        for chunks, ends in runs():
            address = int(random.integers(geometry.shape(Buffer.OPERANDS).words - rows * len(chunks) + 1))
            fields = dict(
                chunks=len(chunks) - tail, export=export & ends["last"], address=address, **ends, **common
            )
            operands = {
                Buffer.OPERANDS: [0] * address + queries.words(geometry.width, chunks).ravel().tolist()
            }
            step = Step(score, rows, fields, keys.words(geometry.width, chunks), buffers | operands, kept)
            if ends["last"]:
                step.counters = dict(saturations=saturations * (1 - common["repeat"]))
            if fields["export"]:
                step.results = self._padded(placed)
            yield step

        for mix, (chunks, ends) in product(mixes, runs()):
            codes = formats.encode_reals(
                sums[:, chunks.start * geometry.width : chunks.stop * geometry.width]
            )
            results = self._padded(
                np.pad(codes.astype(np.int64), ((0, 0), (0, length - used)), constant_values=-1)
            )
            if rows * (results.shape[1] + geometry.result_width) <= geometry.tile and random.integers(2):
                results = np.pad(results, ((0, 0), (0, geometry.result_width)), constant_values=-1)
            fields = dict(
                chunks=len(chunks) - tail, pitch=results.shape[1] // geometry.result_width, **common
            )
            step = Step(
                mix, rows, fields, values.words(geometry.width, chunks), buffers, kept, results, state
            )
            step.fields["last"], step.counters = (
                ends["last"],
                dict(pairs_kept=int(kept.sum()) * masked * ends["last"]),
            )
            if mix is isa.REPLAY:
                step.loaded, step.fields["shift"] = placed, 0
                step.buffers = buffers | {Buffer.PEAKS: (state.peak % 2**formats.SCORE_BITS).tolist()}
            yield step

    def _head(self, rows: int, span: int, length: int) -> tuple[Operands, Operands, Operands, int]:
        """Queries, keys, values, and the scores' shift."""
        random = self._random
        limit = int(random.choice([0, 1, formats.QUERY_KEY_LIMIT]))
        queries, keys = self._operands(rows, length, limit), self._operands(span, length, limit)
        values = self._operands(span, length, formats.VALUE_LIMIT)
        shift = int(random.choice([0, formats.MAX_SCORE_SHIFT, *(random.integers(5, 12, 6) + 2 * limit)]))
        return queries, keys, values, shift

    def _places(self, hash_name: str, count: int) -> tuple[Integers, int]:
        """Each key's column, and how many columns the block spans."""
        lanes = self._geometry.lanes
        slot_bits = (ceil_div(count, lanes) - 1).bit_length()
        multiplier = int(self._random.integers(128)) * 2 + 1
        bank, slot = HASHES[hash_name](np.arange(count), lanes.bit_length() - 1, slot_bits, multiplier)
        return slot * lanes + bank, lanes << slot_bits

    def _masks(self, kind: str, rows: int, places: Integers) -> Any:
        """By row and column. Columns without a key hold noise."""
        density = {"none": 1, "random": self._random.random((rows, 1)), "sparse": 0.08}.get(kind, 0)
        masks = self._random.random((rows, KEY_BLOCK)) < 0.5
        masks[:, places] = self._random.random((rows, len(places))) < density
        if kind == "one_hot":
            masks[np.arange(rows), self._random.choice(places, rows)] = True
        return masks

    def _split(self, length: int, rows: int, slots: int) -> Iterator[tuple[range, dict[str, int]]]:
        """Runs of chunks that fit the buffers, with the `first` and `last` of each."""
        geometry = self._geometry
        most = min(geometry.bank_words // slots, geometry.shape(Buffer.OPERANDS).words // rows)
        start, total = 0, length // geometry.width
        while start < total:
            stop = start + self._up_to(min(most, total - start))
            yield range(start, stop), dict(first=int(start == 0), last=int(stop == total))
            start = stop

    def _up_to(self, most: int) -> int:
        most = max(most, 1)
        return int(self._random.choice([1, most, *self._random.integers(1, most + 1, 3)]))

    def _operands(self, rows: int, length: int, limit: int) -> Operands:
        values = self._random.integers(-INT8_MAX, INT8_MAX + 1, (rows, length))
        return Operands(values, self._random.integers(0, limit + 1, (rows, length // GROUP)))

    def _padded(self, codes: Any) -> Integers:
        padding = ((0, 0), (0, -codes.shape[1] % self._geometry.result_width))
        return np.pad(codes.astype(np.int64), padding, constant_values=-1)
