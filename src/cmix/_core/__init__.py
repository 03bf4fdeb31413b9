"""Compiled loops. Python validates and allocates; these only compute."""
