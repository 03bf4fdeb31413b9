"""The engine of `sources.Flexible`: fixed components, whose weights are averaged over."""

from cmix._mixture.flexible.inference import inferences, restored

__all__ = ["inferences", "restored"]
