"""The driver of elementwise formulas. It is called from Cython only."""
