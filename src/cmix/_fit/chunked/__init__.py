"""Dask arrays: each chunk is summarised and denoised on its own, and only summaries meet."""

from cmix._fit.chunked.positions import ChunkedPositions
from cmix._fit.chunked.posterior import ChunkedPosterior

__all__ = ["ChunkedPositions", "ChunkedPosterior"]
