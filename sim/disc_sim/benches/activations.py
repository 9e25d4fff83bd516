"""What the units meet in a trained model, from two neighbouring steps on golden."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from disc.numbers.formats import Floats
from disc.quantisation.parameters import LinearParameters


class Layer(NamedTuple):
    before: Floats
    """Its operands one step earlier."""
    operands: Floats
    parameters: LinearParameters
    differential: bool


class Head(NamedTuple):
    queries: Floats
    keys: Floats
    values: Floats
    shift: int


@dataclass(frozen=True)
class Activations:
    layers: list[Layer]
    heads: list[Head]
    reals: list[Floats]

    @staticmethod
    def of(*models: str) -> "Activations":
        """Call it outside the simulator, which then need not load torch."""
        found = Activations([], [], [])
        for model in models:
            found._add(model)
        return found

    def _add(self, model: str) -> None:
        from disc.config import Config
        from disc.device import DeviceOptions
        from disc.methods import load_method
        from disc.operators import Attention, Linear
        from disc.pipeline.drawing.backends import Backends
        from disc.pipeline.drawing.pictures import Picture, Request
        from disc.pipeline.models.loading import load_model

        picture = Picture(load_model(model), Request(method=load_method("fmdq"), steps=4, guidance=1))
        backends = Backends(picture.model, picture.graph, Config(), DeviceOptions())
        quantised = backends.quantised
        encodings, latest, earlier = quantised.encodings, dict[str, Floats](), dict[str, Floats]()

        def note(name: str, values: np.ndarray, _: object) -> None:
            now = encodings[name].to_device(values)
            earlier[name], latest[name] = latest.get(name, now), now

        picture.run(backends.make("golden"), lambda: None, note)
        self.layers.extend(
            Layer(earlier[each.source], latest[each.source], quantised.linears[each.name], each.differential)
            for each in picture.graph.of(Linear)
            if each.source in latest
        )
        self.heads.extend(
            Head(queries, keys, values, quantised.score_shifts[each.name])
            for each in picture.graph.of(Attention)
            for queries, keys, values in zip(
                *(np.hsplit(latest[name], each.heads) for name in (each.query, each.key, each.value)),
                strict=True,
            )
        )
        self.reals.extend(x for name, x in latest.items() if encodings[name].limit is None)


def window(matrix: np.ndarray, first_row: int, rows: int, columns: int) -> np.ndarray:
    """It wraps around where the matrix is too small."""
    return matrix.take(range(first_row, first_row + rows), 0, mode="wrap").take(
        range(columns), 1, mode="wrap"
    )
