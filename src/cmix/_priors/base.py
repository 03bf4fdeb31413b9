"""What every prior on one real parameter provides."""

from cmix._stored import Stored


class Prior(Stored):
    """A law on the closed interval [low, high]. Priors are immutable values."""

    low: float
    high: float

    def snap(self, value: float) -> float | None:
        """The point of the support's closure that `value` stands for, or None if it is outside."""
        return value if self.low <= value <= self.high else None

    def _identity(self) -> tuple[object, ...]:
        """The arguments that define this prior."""
        raise NotImplementedError

    def fingerprint(self) -> tuple[str, ...]:
        """What tells it from other priors, if the arguments do not."""
        return ()

    def _set(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a prior cannot be changed; make a new {type(self).__name__}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Prior) or type(other) is not type(self):
            return False
        return self._identity() == other._identity() and self.fingerprint() == other.fingerprint()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._identity()))})"
