"""From a graph in floats to the integers and reals that golden and the device compute with."""

from disc.quantisation.calibration import (
    CALIBRATION_VERSION,
    Sample,
    calibrate,
    calibrate_graph,
    synthetic_samples,
)
from disc.quantisation.quantiser import quantise
from disc.quantisation.statistics import Statistics

__all__ = [
    "CALIBRATION_VERSION",
    "Sample",
    "Statistics",
    "calibrate",
    "calibrate_graph",
    "quantise",
    "synthetic_samples",
]
