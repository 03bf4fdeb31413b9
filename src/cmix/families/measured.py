"""The part of a compound family that lets per-position data change its channel."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from cmix._typing import Array, Generator, Real, Theta
from cmix.channels import Channel
from cmix.channels._noise_law import NODE, WithNoiseLaw
from cmix.families.base import Family

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike


class Measured(WithNoiseLaw, Family):
    """A family whose channel gains columns and parameters from `df`, `off` and their like."""

    _channel: Channel

    @cached_property
    def channel(self) -> Channel:
        raise NotImplementedError

    def for_data(self, names: Collection[str]) -> Self:
        if not (self.noise_law or self._channel.settings or _OPTIONAL.intersection(names)):
            return self
        if not self._has_own_formulas():
            return self
        channel = self.channel.for_data(names)
        return self if channel is self.channel else self._through(channel)

    def _has_own_formulas(self) -> bool:
        """Whether no user's subclass has replaced a formula, and so would ignore the new data."""
        formulas = (type(self).log_likelihood, type(self).conditional)
        return all(formula.__module__.startswith("cmix.") for formula in formulas)

    def _through(self, channel: Channel) -> Self:
        """The same source through another form of the channel."""
        other = self._with({})
        state = vars(other)
        values = state.pop("_values")
        del state["_parts"]
        for name in self._channel.noise_law:
            del values[name]
        other._adopt(channel)
        values |= {name: channel._values[name] for name in channel.noise_law}
        other._assign({name: values[name] for name in other.parameters})
        return other

    def _adopt(self, channel: Channel) -> None:
        """Takes a channel's columns and noise law, before any values are assigned."""
        kept = {n: d for n, d in self.parameters.items() if n not in self.noise_law}
        self.parameters = kept | {name: channel.parameters[name] for name in channel.noise_law}
        self._channel, self.columns, self.noise_law = channel, channel.columns, channel.noise_law

    def _with(self, values: Mapping[str, object]) -> Self:
        other = super()._with(values)
        if self.noise_law and values:  # then the channel's formulas rest on its nodes
            vars(other)["_channel"] = other.channel
        return other

    def given(self, /, **values: object) -> Self:
        for names, data in _LAWS.items():
            absent = any(name in values and name not in self.parameters for name in names)
            if absent and (other := self.for_data(data)).noise_law == names:
                return other.given(**values)
        return super().given(**values)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        return super().complete(self._looked_up(members) if NODE in members else members)

    def named(self, members: Mapping[str, Array]) -> dict[str, Array]:
        if not (self.learnt and members):
            return dict(members)
        any_one = np.zeros(np.shape(next(iter(members.values()))))
        node = np.asarray(members.get(NODE, any_one), np.intp)
        law = {
            n: v.values[node]
            for n, v in self.learnt.items()
            if not isinstance(v.prior, int | float)
        }
        return {name: values for name, values in members.items() if name != NODE} | law

    def _looked_up(self, members: Mapping[str, Real]) -> dict[str, Real]:
        node = np.asarray(members[NODE], np.intp)
        law = {n: v.values[node if v.values.size > 1 else 0] for n, v in self.learnt.items()}
        return {**members, **law}

    def sample(
        self,
        size: "int | Sequence[int]",
        rng: "int | Generator | None" = None,
        **per_position: "ArrayLike",
    ) -> tuple[Array, Array]:
        given = [name for name, column in per_position.items() if column is not None]
        return Family.sample(self.for_data(given), size, rng, **per_position)


_LAWS = {("variance_df", "variance_scale"): ("df",), ("off_shape", "off_mean"): ("off", "alpha")}
_OPTIONAL = frozenset({"df", "off", "alpha", "background_counts"})
