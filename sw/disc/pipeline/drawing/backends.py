"""The backends by name."""

from functools import cached_property

import torch

from disc.config import Config
from disc.device import DeviceOptions
from disc.errors import UserError, unknown
from disc.golden.backend import GoldenBackend
from disc.operators import Graph
from disc.operators.backend import BACKENDS, Backend
from disc.pipeline.calibration.trajectories import Calibration, calibration
from disc.pipeline.models.loading import Model
from disc.quantisation import quantise
from disc.quantisation.parameters import QuantisedGraph
from disc.reference.backend import FloatBackend


class Backends:
    """The backends for a method's `graph`. Those in the device's numbers share one quantisation."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        config: Config,
        options: DeviceOptions,
        float_device: str | torch.device = "cpu",
    ) -> None:
        self._model, self._config, self._options, self._float_device = model, config, options, float_device
        self._graph = graph

    @cached_property
    def calibration(self) -> Calibration:
        return calibration(self._model)

    @cached_property
    def quantised(self) -> QuantisedGraph:
        return quantise(self._graph, self.calibration.statistics)

    def make(self, name: str) -> Backend:
        match name:
            case "float":
                statistics = self.calibration.statistics if self._graph.coarse else None
                return FloatBackend(self._graph, self._float_device, statistics)
            case "golden":
                return GoldenBackend(self.quantised)
            case "rtl" | "board":
                if (name == "board") != bool(self._options.port):
                    raise UserError("a serial port goes with the board backend; give both, or neither")
                from disc.device.backend import RtlBackend  # the compiler, which the others do not need

                return RtlBackend(self.quantised, self._config, self._options)
        raise unknown("backend", name, BACKENDS)
