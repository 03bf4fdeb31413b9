"""Whether the readings can identify a family, and how far a fit's estimates can be trusted."""

from cmix.diagnostics.consistency import Consistency, check_consistency
from cmix.diagnostics.diagnosis import Diagnosis, diagnose

__all__ = ["Consistency", "Diagnosis", "check_consistency", "diagnose"]
