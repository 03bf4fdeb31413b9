"""The Bayes code: a mixture of all the model's members."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from cmix._errors import ConvergenceError, Impossible
from cmix._inference import weigh
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Choice, Continuous, Prior, checked_prior
from cmix._typing import Array, Real
from cmix.codes.code import Code, laplace_term
from cmix.codes.count_models import Binomial
from cmix.codes.model import Conjugate, Model, OneParameter, Singular
from cmix.codes.real_models import GammaStatistic
from cmix.codes.scipy_names import describe, identify
from cmix.codes.sequences import Sequences
from cmix.domains import NON_NEGATIVE, POSITIVE, REALS, Domain
from cmix.special import logsumexp

_TOL = 1e-8  # of the integrator, and about that of the length


class Resolved(NamedTuple):
    """A user's prior for one model. Jeffreys' has neither form; a conjugate one may have both."""

    conjugate: Conjugate = None
    general: Prior | None = None
    unit: float = 1.0  # the mean is this times the quantity that `general` is on


@dataclass(frozen=True, repr=False, eq=False)
class Bayes(Code):
    """−ln ∫ P(sequence | mean) · prior(mean): the default code.

    Args:
        prior: A law on the mean of the model's statistic: a scipy distribution, `cmix.Choice`, or a
            number for a known mean. Conjugate priors have closed forms, and others are integrated
            to about 1e-8 nats; data very far out in their tail raise `cmix.ConvergenceError`. For
            `Binomial`, a density on exactly [0, 1] is on the probability of success. For
            `Geometric` and `NegativeBinomial`, a plain `stats.beta` is on mean / (mean + r). For
            `Categorical`, give `stats.dirichlet`. The default is Jeffreys' prior. Where that is
            improper, the first outcome makes it proper, and is itself coded by a heavy-tailed law
            that all models share.
        asymptotic: Replace the integral by Laplace's approximation. With a prior of your own, the
            average must lie inside the prior's support and the model's range.
    """

    prior: object = None
    _: KW_ONLY
    asymptotic: bool = False
    predicts = True

    def __repr__(self) -> str:
        prior = [] if self.prior is None else [f"prior={describe(self.prior)}"]
        return f"Bayes({', '.join(prior + ['asymptotic=True'] * bool(self.asymptotic))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bayes) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def resolve(self, model: Model) -> Resolved:
        """What the prior means for this model."""
        if self.prior is None:
            return Resolved()
        if not isinstance(model, OneParameter):
            alpha = getattr(self.prior, "alpha", ())
            if np.shape(alpha) != np.shape(model.x0):
                raise ValueError(
                    f"prior is {describe(self.prior)}, but for {model!r} it must be "
                    f"stats.dirichlet(alpha), with {np.size(model.x0)} numbers in alpha"
                )
            return Resolved(alpha)
        if self.prior is UNKNOWN:
            raise ValueError("prior cannot be cmix.UNKNOWN; leave it out for Jeffreys' prior")
        checked_prior("prior", self.prior, REALS)
        law = model.on_mean(self.prior)
        conjugate = model.conjugate(*identify(law))
        prior: Any = checked_prior(f"the mean of {model!r}", law, _allowed_means(model))
        if self.asymptotic and not isinstance(prior, Continuous):
            raise ValueError("asymptotic=True needs a prior with a density; use asymptotic=False")
        if not isinstance(prior, Prior):
            return Resolved(None, Choice([prior]))
        is_share = isinstance(prior, Continuous) and prior.support() == (0, 1)
        unit = model.trials if is_share and isinstance(model, Binomial) else 1
        return Resolved(conjugate, prior, unit)

    def check(self, model: Model) -> None:
        self.resolve(model)

    def needs_first(self, model: Model) -> bool:
        return self.prior is None and model.log_volume == math.inf

    def is_cheap(self, model: Model) -> bool:
        if self.prior is None:
            return True
        return not self.asymptotic and self.resolve(model).conjugate is not None

    def head_excess(self, model: Any, size: Real, total: Real) -> Array:
        conjugate, general, unit = self.resolve(model)
        if conjugate is not None or general is None:
            return model.conjugate_excess(size, total, conjugate)
        if general.low == 0:  # the integral may diverge there
            model.require_maximum(total)
        if isinstance(general, Choice) and general.size <= np.size(total):  # the shorter loop
            means = zip(general.values, np.log(general.weights), strict=True)
            logs = (log_prior - model.excess(size, total, mean) for mean, log_prior in means)
            return -functools.reduce(np.logaddexp, logs)
        pairs = np.asarray(size + 1j * total)
        distinct, places = np.unique(pairs, return_inverse=True)
        excess = [_Evidence(model, pair.real, pair.imag, unit).excess(general) for pair in distinct]
        return np.array(excess)[places].reshape(pairs.shape)

    def excess(self, model: Any, size: Real, total: Real) -> Array:
        if not self.asymptotic:
            return self.head_excess(model, size, total)
        model.require_maximum(total)
        if self.prior is None:
            return laplace_term(model, size) + (0 if self.needs_first(model) else model.log_volume)
        with np.errstate(divide="ignore", invalid="ignore"):
            surprise = self._log_root_information_over_prior(model, size, total)
        if not np.isfinite(surprise).all():
            raise Singular(
                f"the average lies at or beyond an end of the range of {model!r} or of the prior, "
                "where Laplace's approximation fails; use asymptotic=False",
                ~np.isfinite(surprise),
            )
        return laplace_term(model, size) + surprise

    def _log_root_information_over_prior(self, model: Any, size: Real, total: Real) -> Array:
        alpha, general, unit = self.resolve(model)
        if isinstance(general, Continuous):
            mean = total / size
            return math.log(unit) - general.logpdf(mean / unit) - model.log_variance_at(mean) / 2
        log_beta = sum(map(math.lgamma, alpha)) - math.lgamma(alpha.sum())
        return log_beta + ((0.5 - alpha) * np.log(total / np.expand_dims(size, -1))).sum(axis=-1)


def with_proper_start(sequences: Sequences, pairs: Sequence[tuple[Model, Code]]) -> Sequences:
    """The same sequences, starting at the first outcome that makes every Jeffreys' prior proper.

    A mixture ignores order, so any one outcome can be given to all the models.
    """
    if not all(isinstance(code, Bayes) for _, code in pairs):
        return sequences
    models = [m for m, code in pairs if isinstance(m, GammaStatistic) and code.needs_first(m)]
    origins = [model.origin for model in models]
    if not models or not np.isin(sequences.head(1).outcomes, origins).any():
        return sequences
    outside = np.column_stack([model.stretch_sums(sequences)[2].sum(axis=0) for model in models])
    barred = np.where(outside, np.nan, origins)  # a model that has lost has no say
    none_serves = np.isnan(Sequences(sequences.outcomes, barred).head(1).outcomes[:, 0])
    barred[none_serves] = np.nan
    return Sequences(sequences.outcomes, barred)


def _allowed_means(model: OneParameter) -> Domain:
    low, high = model.means
    if high < math.inf:
        return Domain(low, high, f"a number from {low:g} to {high:g}")
    return REALS if low < 0 else NON_NEGATIVE if model.outcomes.whole else POSITIVE


@dataclass
class _Evidence:
    """One sequence's likelihood of the mean, as `weigh` takes it."""

    model: OneParameter
    size: float
    total: float
    unit: float
    batch: int = 1

    def __call__(self, members: Mapping[str, Array]) -> Array:
        return -self.model.excess(self.size, self.total, members["mean"] * self.unit)[None]

    def bound(self, box: Box) -> Array:
        return self({"mean": np.clip([self.modes()[0]["mean"]], *box["mean"])})[0]

    def probe(self, members: Mapping[str, Array]) -> tuple[Array, Array]:
        # A bounded function of the mean, since the posterior may lack moments.
        shares = np.exp(
            self(members) / self.size - self.bound({"mean": self.model.means}) / self.size
        )
        return shares, np.ones_like(shares)

    def modes(self) -> Sequence[Mapping[str, float]]:
        return [{"mean": self.total / self.size / self.unit}]

    def excess(self, prior: Prior) -> float:
        """The Bayes length less the shortest."""
        try:
            posterior = weigh(
                self, {"mean": prior}, _TOL if isinstance(prior, Continuous) else None
            )
        except Impossible:
            return math.inf
        except ConvergenceError as error:
            raise ConvergenceError(
                f"the Bayes integral for {self.model!r} does not settle under prior {prior!r}, for "
                f"outcomes whose statistic averages {self.total / self.size:g}; give a smooth "
                "prior whose bulk lies nearer to that, a conjugate one, or none"
            ) from error
        return -float(logsumexp(posterior.log_prior + self({"mean": posterior.members["mean"][0]})))
