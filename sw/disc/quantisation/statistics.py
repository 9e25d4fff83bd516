"""What calibration keeps of each channel of each tensor."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from disc.errors import UserError

Vector = NDArray[np.float64]

Statistics = dict[str, Vector]
"""The fields of `Channels` under "TENSOR/FIELD": flat, so that safetensors can hold it."""


@dataclass(frozen=True, eq=False)
class Channels:
    mean: Vector
    deviation: Vector
    low: Vector
    high: Vector

    @staticmethod
    def of(rows: NDArray[np.floating]) -> "Channels":
        mean = rows.mean(0, dtype=np.float64)
        centred = rows - mean.astype(rows.dtype)
        deviation = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / len(rows))
        return Channels(mean, deviation, rows.min(0).astype(np.float64), rows.max(0).astype(np.float64))

    @staticmethod
    def load(statistics: Statistics, name: str, width: int) -> "Channels":
        keys = [f"{name}/{field.name}" for field in fields(Channels)]
        if any(key not in statistics or statistics[key].shape != (width,) for key in keys):
            raise UserError(f"the calibration does not match {name}; calibrate this model again")
        return Channels(*(statistics[key] for key in keys))

    def store(self, name: str) -> Statistics:
        return {f"{name}/{field.name}": getattr(self, field.name) for field in fields(self)}

    def blend(self, other: "Channels", share: float) -> "Channels":
        """The statistics of a mixture in which `other` has `share` of the weight."""
        gap = other.mean - self.mean
        variance = (1 - share) * (self.deviation**2 + share * gap**2) + share * other.deviation**2
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Channels(self.mean + share * gap, np.sqrt(variance), low, high)

    def rms(self, centre: Vector | float = 0.0) -> Vector:
        return np.hypot(self.deviation, self.mean - centre)

    def peak(self, centre: Vector | float = 0.0) -> Vector:
        return np.maximum(self.high - centre, centre - self.low)
