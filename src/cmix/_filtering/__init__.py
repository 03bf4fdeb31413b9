"""Steps 1 to 3 for sources with memory, whose likelihood and posterior need the whole series."""

from cmix._filtering.inference import inferences, restored
from cmix._filtering.positions import OrderedPositions

__all__ = ["OrderedPositions", "inferences", "restored"]
