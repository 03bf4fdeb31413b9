"""Former names."""

from cmix._binning.coordinates import BinCoordinates as Chart
from cmix._binning.coordinates import Scaled
from cmix._binning.coordinates import straight as straight_chart

__all__ = ["Chart", "Scaled", "straight_chart"]
