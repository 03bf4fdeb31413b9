"""Sets of members, as one flat array for each parameter; and how to show them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cmix._inference.countable import product
from cmix._inference.members import MAX_MEMBERS
from cmix._information.reading_law import Member
from cmix._priors import Discrete, Prior
from cmix._typing import Array
from cmix.families.base import Family

MemberSet = dict[str, Array]


def count(members: MemberSet) -> int:
    return max(map(len, members.values()), default=1)


def take(
    members: Mapping[str, Array], index: int | np.integer | slice | list[int] | Array
) -> dict[str, Any]:
    """Some of the members; or one, as numbers."""
    return {name: values[index] for name, values in members.items()}


def join(sets: Iterable[Member]) -> MemberSet:
    """One set from sets or single members."""
    sets = list(sets)
    return {name: np.concatenate([np.ravel(s[name]) for s in sets]) for name in sets[0]}


def evenly(size: int, most: int) -> Array:
    """At most `most` evenly spread indices below `size`, the first and last among them."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def listable(prior: Discrete) -> bool:
    """Whether a discrete prior's values are few enough to list."""
    return bool(prior.size <= MAX_MEMBERS)


def leading(priors: Mapping[str, Prior], most: int) -> MemberSet:
    """All values of the listable priors, with enough of the others for about `most` members."""
    discrete = {name: prior for name, prior in priors.items() if isinstance(prior, Discrete)}
    listed = [prior.size for prior in discrete.values() if listable(prior)]
    reach = max(8, (most / math.prod(listed)) ** (1 / max(len(discrete) - len(listed), 1)))
    sizes = {
        name: int(prior.size if listable(prior) else reach) for name, prior in discrete.items()
    }
    return product({name: discrete[name].window(size) for name, size in sizes.items()})[0]


def as_parameters(family: Family, member: Member) -> dict[str, object]:
    """A member as the keywords that `family.given` takes."""
    named = family.named({name: np.asarray(value) for name, value in member.items()})
    return {name: np.asarray(named[name]).tolist() for name in family.free}


def in_words(parameters: Mapping[str, object]) -> str:
    def shown(value: Any) -> str:
        return f"[{', '.join(map(shown, value))}]" if np.ndim(value) else f"{value:.6g}"

    return f"({', '.join(f'{name}={shown(value)}' for name, value in parameters.items())})"


def about(readings: float) -> str:
    """A number of readings in words, to two figures."""
    if readings <= 1:
        return "one reading"
    rounded = float(f"{math.ceil(readings):.2g}")
    return f"about {rounded:{',.0f' if rounded < 1e9 else '.1e'}} readings"
