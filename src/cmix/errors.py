"""The exceptions that are particular to cmix."""


class ConvergenceError(RuntimeError):
    """A result cannot reach its stated accuracy within the documented limits of size."""
