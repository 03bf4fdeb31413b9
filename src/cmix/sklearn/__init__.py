"""scikit-learn transformers. They need the `sklearn` extra."""

from cmix.sklearn.denoiser import Denoiser
from cmix.sklearn.encoder import ShrinkageEncoder

__all__ = ["Denoiser", "ShrinkageEncoder"]

# Pickles name the classes here, so that they outlive the files.
Denoiser.__module__ = ShrinkageEncoder.__module__ = __name__
