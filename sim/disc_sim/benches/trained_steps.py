"""The benches' scripts, with a trained model's numbers in the place of random ones."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from disc.golden import vector
from disc.isa.buffers import Geometry
from disc.numbers import formats
from disc.numbers.formats import GROUP, Floats
from disc_sim.benches import array_steps, vector_steps
from disc_sim.benches.activations import Activations, window
from disc_sim.benches.array_steps import Operands

_ROWS = 1 << 16  # more than any matrix has
_Item = TypeVar("_Item")


def _any_of(random: np.random.Generator, items: Sequence[_Item]) -> tuple[_Item, int]:
    """With a row to start from."""
    return items[int(random.integers(len(items)))], int(random.integers(_ROWS))


def _operands(matrix: np.ndarray, first_row: int, rows: int, length: int) -> Operands:
    floats = window(matrix, first_row, rows, length).astype(np.float32)
    exponents = formats.group_exponents(floats.reshape(rows, -1, GROUP))[..., 0].astype(np.int64)
    return Operands(np.rint(np.ldexp(floats, -exponents.repeat(GROUP, 1))).astype(np.int64), exponents)


class ArrayScript(array_steps.Script):
    def __init__(self, geometry: Geometry, seed: int, activations: Activations) -> None:
        super().__init__(geometry, seed)
        self._activations = activations

    def _factors(self, rows: int, columns: int, length: int) -> tuple[Operands, Operands]:
        layer, row = _any_of(self._random, self._activations.layers)
        return _operands(layer.operands, row, rows, length), _operands(
            layer.parameters.weight, row, columns, length
        )

    def _changes(
        self, rows: int, columns: int, chunks: int, bits: int | None
    ) -> tuple[Operands, Operands, Operands]:
        layer, row = _any_of(self._random, [each for each in self._activations.layers if each.differential])
        length = chunks * self._geometry.width
        before, after = (_operands(each, row, rows, length) for each in (layer.before, layer.operands))
        return before, after, _operands(layer.parameters.weight, row, columns, length)

    def _head(self, rows: int, span: int, length: int) -> tuple[Operands, Operands, Operands, int]:
        head, row = _any_of(self._random, self._activations.heads)
        keys, values = (_operands(each, row, span, length) for each in (head.keys, head.values))
        return _operands(head.queries, row, rows, length), keys, values, head.shift


class VectorScript(vector_steps.Script):
    def __init__(self, geometry: Geometry, seed: int, activations: Activations) -> None:
        super().__init__(geometry, seed)
        self._activations = activations

    def _reals(self, rows: int, columns: int) -> Floats:
        return window(*_any_of(self._random, self._activations.reals), rows, columns)

    def _operands(self) -> tuple[Floats, Floats, Floats, Floats]:
        (layer, row), columns = _any_of(self._random, self._activations.layers), self._columns()
        own, operands = layer.parameters, window(layer.operands, row, self._rows(), layer.operands.shape[1])
        sums = vector.from_integer(operands.astype(np.int64) @ own.weight.T, formats.SUM_SHIFT)
        by_column = own.scale, own.bias, np.ones_like(own.scale) if own.after_gelu is None else own.after_gelu
        scale, bias, factor = (window(each[None], 0, 1, columns) for each in by_column)
        return window(sums, 0, len(sums), columns), scale, bias, factor
