"""Former names."""

from cmix._mixture.refinement.test_functions import FEW, Probes, ranked_rows, telling_rows

__all__ = ["FEW", "Probes", "ranked_rows", "telling_rows"]
