"""Dask arrays: each chunk is summarised and denoised on its own, and only summaries meet."""

from cmix.chunked.positions import ChunkedPositions
from cmix.chunked.posterior import ChunkedPosterior

__all__ = ["ChunkedPositions", "ChunkedPosterior"]
