"""A group is a module here whose `jobs()` yields `Job`s. docs/benchmarks.md has its markers."""

GROUPS = ("core", "small_fits", "models", "encoder")
