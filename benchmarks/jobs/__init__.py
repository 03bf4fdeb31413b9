"""A group is a module here whose `jobs()` yields `Job`s."""

GROUPS = {
    "default_call": "The default call",
    "noise": "Unknown noise",
    "small_fits": "Many small fits",
    "models": "Other pairs, and users' own",
    "regression": "Covariates and groups",
    "encoder": "The encoder",
    "series": "Time series",
    "slowest": "The slowest calls",
    "core": "Finite priors, regret, codes and the back end",
}
