"""The sizes of tiles, and whether a layer gains from running on differences."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from disc.compiler.assembler import even_size
from disc.compiler.memory import Kind
from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import MAX_TILE_COLUMNS, PLANES, Buffer, Geometry
from disc.isa.words import word_bytes
from disc.numbers import formats
from disc.numbers.formats import ceil_div, round_up

_MAX_ROW_BYTES = 2 ** isa.UNIT_FIELDS[isa.Unit.LOAD]["row_bytes"] - 1
_TYPICAL_BITS = 4.3  # DSTAR's mean width
_TYPICAL_LATENCY = 80
_LEAST_SAVING = 0.1


@dataclass(frozen=True)
class LinearTiling:
    """Weights of `width` × `depth`, in tiles of `columns` × `part`."""

    geometry: Geometry
    width: int
    depth: int

    @cached_property
    def columns(self) -> int:
        geometry = self.geometry
        most = min(geometry.tile_columns, geometry.bank_words * geometry.lanes)
        return even_size(self.width, most, geometry.result_width)

    @cached_property
    def part(self) -> int:
        geometry = self.geometry
        chunks = min(
            geometry.tile_chunks,
            geometry.bank_words // ceil_div(self.columns, geometry.lanes),
            _MAX_ROW_BYTES // Kind.OPERANDS.bytes_of(geometry.width * geometry.weight_batch),
        )
        return even_size(self.depth, chunks * geometry.width, geometry.width)

    @property
    def weight_tiles(self) -> int:
        return ceil_div(self.width, self.columns) * ceil_div(self.depth, self.part)

    @property
    def weights_stay(self) -> bool:
        """In the banks, from one tile of rows to the next."""
        return self.weight_tiles <= self.geometry.bank_parts

    @property
    def operands_stay(self) -> bool:
        """In their buffer, from one tile of columns to the next."""
        return self.depth <= self.part


def sums_fit(weight: NDArray[np.int8]) -> bool:
    """Whether no input can overflow the sums that are carried from step to step."""
    largest = int(np.abs(weight, dtype=np.int16).sum(1).max()) * formats.INT8_MAX << formats.COARSE_LIMIT
    return largest < 2 ** (formats.CARRIED_BITS - 1)


def differences_pay(config: Config, tiling: LinearTiling) -> bool:
    """Whether slices of a typical width save more cycles than their traffic costs, in one tile of rows."""
    geometry, rows, width, depth = config.geometry, config.geometry.sliced_rows, tiling.width, tiling.depth
    words = word_bytes(geometry, isa.Unit.LOAD)

    def cycles(load: isa.Instruction, size: int) -> float:
        return size / min(words[load], config.bus_bytes)

    column_tiles = ceil_div(width, tiling.columns)
    operand_bytes = rows * Kind.OPERANDS.bytes_of(depth)
    operands = cycles(isa.LOAD_OPERANDS, operand_bytes) * (1 if tiling.operands_stay else column_tiles)
    weights = 0 if tiling.weights_stay else cycles(isa.LOAD_WEIGHTS, width * depth)
    sums = cycles(isa.LOAD_SUMS, rows * Kind.SUMS.bytes_of(width))
    dense = rows * ceil_div(width, geometry.lanes) * ceil_div(depth, geometry.width)
    slots = ceil_div(tiling.columns, geometry.lanes)
    sliced = dense * _TYPICAL_BITS / 8 * max((PLANES + 1) / slots, 1)
    loads = weights + 2 * operands + sums + cycles(isa.LOAD_SOURCE, operand_bytes)
    in_turn = (
        sliced + 2 * (sums + column_tiles * _TYPICAL_LATENCY)
    ) / 2  # each part of SUMS: load, add, store
    return max(sliced, loads, in_turn) < (1 - _LEAST_SAVING) * max(dense, weights / 2 + operands)


@dataclass(frozen=True)
class AttentionTiling:
    """A head of `head_width` against a block of keys that spans `span` places."""

    geometry: Geometry
    head_width: int
    span: int

    @cached_property
    def part(self) -> int:
        """The columns of a head that the banks hold at a time."""
        geometry = self.geometry
        chunks = min(
            geometry.bank_words // (self.span // geometry.lanes),
            geometry.shape(Buffer.OPERANDS).words,
            min(geometry.tile, MAX_TILE_COLUMNS) // geometry.width,
        )
        return even_size(self.head_width, chunks * geometry.width, geometry.width)

    @property
    def keys_stay(self) -> bool:
        """In the banks, with the values, from one tile of queries to the next."""
        return self.head_width <= self.part

    @property
    def rows(self) -> int:
        geometry = self.geometry
        return min(
            geometry.tile_rows,
            geometry.tile // max(self.span, round_up(self.part, geometry.result_width)),
            geometry.shape(Buffer.OPERANDS).words // (self.part // geometry.width),
        )
