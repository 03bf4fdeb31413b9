"""The exceptions that are particular to cmix."""

from typing import Any

from cmix._typing import Named


class ConvergenceError(RuntimeError):
    """A result cannot reach its stated accuracy within the documented limits of size."""


class MisfitWarning(UserWarning):
    """A reading is far beyond what the family allows. The message names it, and a wider call."""


class Crowded(Exception):
    """Internal: a batch's members would not fit in memory together, so it must be split."""


class Impossible(ValueError):
    """No member of a family allows the readings. `members` are those that were tried."""

    def __init__(self, message: str, members: Named | None = None, slice_index: int = 0) -> None:
        super().__init__(message)
        self.members, self.slice_index = members, slice_index
        self.family: Any = None
