"""Plain NumPy answers for the families with continuous priors; Numba may take over the fit."""
