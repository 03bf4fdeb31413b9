"""Denoising when neither the signal's law nor the noise's is known."""
