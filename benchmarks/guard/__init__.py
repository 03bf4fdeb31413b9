"""Compares cmix's speed with that of another commit."""
