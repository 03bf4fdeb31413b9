"""A group is a module here whose `jobs()` yields `Job`s. docs/benchmarks.md has its markers."""

GROUPS = (
    "core",
    "default_call",
    "small_fits",
    "models",
    "regression",
    "encoder",
    "noise",
    "series",
)
