"""The former name of the unconstraining transform."""

from cmix._inference.continuous.transform import Transform as Chart

__all__ = ["Chart"]
