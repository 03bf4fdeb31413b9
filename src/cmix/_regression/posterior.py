"""Step 2 of a regression: weighted members, each with a posterior of the coefficients."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cmix._core.ascent import MAX_CONTINUOUS
from cmix._data.summaries import scattered
from cmix._errors import ConvergenceError, Impossible
from cmix._inference.countable import product
from cmix._priors import Continuous
from cmix._regression.grid import Coordinates, Grid, climb, explore
from cmix._regression.laplace import Laplace, approximate
from cmix._regression.model import Model, Sample
from cmix._regression.rules import PRODUCT_DIMENSIONS, Rule, hermite, normal_rule
from cmix._typing import Array, Named
from cmix._weights import normalised

BLOCK = 2**17  # terms at a time
PARAMETER_TOL = 1e-2  # of coefficients' means and standard deviations

_LEVEL_NODES = (5, 7, 11, 17, 27, 45, 75, 125, 251, 501)
_HERMITE_POINTS = (1, 3, 5, 9, 15, 25, 45, 75)
_FURTHER_POINTS = (151, 301)  # for one coefficient
_SOBOL_POINTS = (16, 64, 256, 1024, 4096, 2**14, 2**16, 2**18)
_WIDENED = 256  # points, from which a Sobol rule can spare some for the tails
_BUDGET = 0.75  # the share of `tol` that a rule may spend
_CHECKED = 200  # rows, at which rules are compared
_MANY_GROUPS = 200  # with more, small biases may add up to move the coefficients
_LARGE = 2**13  # rows; a sixteenth of more shows where to start
_MOST_CELLS = 256
_SHARES = np.array([1, 0.3])  # of the errors at the mode, and at a larger group scale
_RUNAWAY = 25.0  # a coefficient, for 2 sd of its column, on the scale of logs or logits


class Sizes(NamedTuple):
    """How many nodes each level's rule has, and the coefficients' rule: one point, if normal."""

    nodes: int
    rule: Rule


class Members(NamedTuple):
    """K members.

    Attributes:
        values: (K,) for each parameter that has a prior.
        weights: (K,).
        coefficients: (K, p), and
        root: (K, p, p), which place the points of the coefficients' rule.
        shares: (K, points), the posterior weights of those points.
    """

    values: Named
    weights: Array
    coefficients: Array
    root: Array
    shares: Array

    def take(self, index: Array | slice) -> "Members":
        values = {name: column[index] for name, column in self.values.items()}
        return Members(values, self.weights[index], *(field[index] for field in self[2:]))

    def as_normal(self, points: Array) -> "Members":
        """With one point each, and the means and covariances that a rule's `points` found."""
        if len(points) == 1:
            return self
        means = (self.shares @ points)[:, None]
        roots = np.linalg.qr((points - means) * self.shares[..., None] ** 0.5, "r")
        centres = self.coefficients + (means @ self.root)[:, 0]
        return self._replace(
            coefficients=centres, root=roots @ self.root, shares=np.ones((len(means), 1))
        )

    @classmethod
    def joined(cls, parts: list["Members"]) -> "Members":
        values, *fields = zip(*parts, strict=True)
        joined = {name: np.concatenate([each[name] for each in values]) for name in values[0]}
        return cls(joined, *map(np.concatenate, fields))


class Weighed(NamedTuple):
    """The result of step 2.

    Attributes:
        nodes: How many each level's rule needs.
        points: The coefficients' rule, (N, p), and
        masses: (N,), its weights under a normal law.
        grids: For each value of the discrete parameters, the grid and its members' indices.
    """

    members: Members
    nodes: int
    points: Array
    masses: Array
    grids: list[tuple[Grid, Array]]
    log_evidence: float
    error: float


def level_rule(
    sample: Sample, values: Named, laplace: Laplace, moves: Array, nodes: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Given coefficients that are `moves`, (K, N, p), from their means: each level's posterior.

    For a few of the N at a time, its nodes and their weights, (K, n, nodes, G), and the logs of the
    groups' likelihoods, (K, n, G).
    """
    standard, weights = (column[:, None] for column in hermite(nodes))
    scale = sample.model.group_scale(values)[..., None, None]
    widths = laplace.widths[:, None, None]
    step = max(1, BLOCK // (len(moves) * nodes * sample.size))
    for start in range(0, moves.shape[1], step):
        some = moves[:, start : start + step]
        predictor = sample.fixed(values, laplace.coefficients[:, None] + some)[:, :, None]
        levels = (laplace.levels[:, None] + some @ laplace.slopes)[:, :, None] + widths * standard
        if sample.model.family.grouped:
            predictor = predictor + sample.each(scale * levels)
        terms = sample.log_likelihood(values, predictor.reshape(len(moves), -1, sample.size))
        log_masses = sample.totals(terms).reshape(levels.shape)
        log_masses += np.log(weights * widths) + (standard**2 - levels**2) / 2
        yield levels, *normalised(log_masses, 2)


class _Solver:
    """Integrates over the coefficients and the levels, from the last solution that it kept."""

    def __init__(self, sample: Sample, plugin: bool, coefficients: Array) -> None:
        self.sample, self.model, self.plugin = sample, sample.model, plugin
        self.coefficients = coefficients
        self.start: Laplace | None = None
        self.grouped, self.best = self.model.family.grouped, -math.inf
        nodes = _LEVEL_NODES[0] if self.grouped and not self.model.gaussian else 1
        self.sizes = Sizes(nodes, normal_rule(1, coefficients.size))

    def __call__(self, values: Named, count: int) -> Members:
        """Members whose `weights` are the logs of their evidence."""
        terms = self.sizes.nodes * len(self.sizes.rule.points)
        cost = self.sample.size * max(terms, self.coefficients.size, 3)
        step, parts = max(1, BLOCK // cost), []
        for start in range(0, count, step):
            some = {name: column[start : start + step] for name, column in values.items()}
            laplace = self.approximated(some, min(step, count - start))
            parts.append(self.integrated(some, laplace, self.sizes)[0])
        return Members.joined(parts)

    def approximated(self, values: Named, count: int) -> Laplace:
        starts = self.coefficients.repeat(count, axis=0)
        laplace = approximate(self.sample, values, starts, self.start, plugin=self.plugin)
        best = int(np.nan_to_num(laplace.log_evidence, nan=-math.inf).argmax())
        if laplace.log_evidence[best] > self.best:
            self.start, self.best = laplace.take(slice(best, best + 1)), laplace.log_evidence[best]
            self.coefficients = self.start.coefficients
        return laplace

    def integrated(
        self, values: Named, laplace: Laplace, sizes: Sizes, moments: bool = False
    ) -> tuple[Members, list[Array]]:
        """Also, with `moments`, each level's mean and next two central moments at each point."""
        count, dimension = laplace.coefficients.shape
        members = Members(values, laplace.log_evidence, *laplace[:2], np.ones((count, 1)))
        points, log_weights = sizes.rule
        if sizes.nodes == len(points) == 1 and not moments:
            return members, []
        if self.plugin and self.grouped:  # these show the slope of the likelihood
            points = np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)]) / 20
        precisions = self.model.precisions * (not self.plugin)
        many = self.grouped and self.sample.starts.size > _MANY_GROUPS
        for _ in range(30):
            moves, heights, found = points @ laplace.root, [], []
            for levels, weights, logs in level_rule(
                self.sample, values, laplace, moves, sizes.nodes
            ):
                heights.append(logs.sum(axis=2))
                if moments:
                    means = (weights * levels).sum(axis=2)
                    levels -= means[:, :, None]
                    squares = weights * levels**2
                    found.append([means, squares.sum(axis=2), (squares * levels).sum(axis=2)])
            ratios = np.hstack(heights) + (points**2).sum(axis=1) / 2
            ratios -= (laplace.coefficients[:, None] + moves) ** 2 @ precisions / 2
            if len(points) == 1 or not (self.plugin or (many and len(points) <= 1024)):
                break
            leverage = np.exp(log_weights)[:, None] * points
            slope = (ratios - ratios[:, :1]) @ leverage / (leverage * points).sum(axis=0)
            if not abs(slope).max() > (1e-3 if self.plugin else 0.3):
                break
            move = slope[:, None].clip(-30, 30) @ laplace.root
            laplace = laplace._replace(
                coefficients=laplace.coefficients + move[:, 0],
                levels=laplace.levels + (move @ laplace.slopes)[:, 0],
            )
        members = members._replace(coefficients=laplace.coefficients, weights=ratios[:, 0])
        if not self.plugin:
            shares, log_evidence = normalised(ratios + log_weights, 1)
            log_evidence += np.linalg.slogdet(laplace.root)[1] + np.log(precisions).sum() / 2
            members = members._replace(weights=log_evidence, shares=shares)
        return members, [*map(np.hstack, zip(*found, strict=True))]

    def choose_sizes(self, values: Named, weights: Array, tol: float) -> float:
        """Takes the smallest rules that larger ones confirm, and returns the difference."""
        if self.model.gaussian:
            return 0.0
        laplace, error = self.approximated(values, weights.size), 0.0
        dimension = self.coefficients.size
        shares = np.ones((weights.size, dimension + min(self.sample.size, _CHECKED)))
        shares[:, :dimension] *= min(tol / PARAMETER_TOL, 1)
        shares *= weights[:, None]
        if self.grouped:
            results = self._by_nodes(values, laplace)
            error = self._take_confirmed(results, shares, tol, "nodes")
        if dimension and not self.plugin:
            results = self._by_points(values, laplace)
            error = max(error, self._take_confirmed(results, shares, tol, "points"))
        return error

    def normal_error(self, values: Named) -> float:
        """How far the moments of a normal law of the coefficients are from a small rule's."""
        if self.model.gaussian or self.plugin or not self.coefficients.size:
            return 0.0
        results = self._by_points(values, self.approximated(values, 1))
        return float(_differences(next(results)[1], next(results)[1]).max())

    def _by_nodes(self, values: Named, laplace: Laplace) -> Iterator[tuple[Sizes, Array]]:
        for nodes in _LEVEL_NODES:
            sizes = self.sizes._replace(nodes=nodes)
            yield sizes, self._moments(values, laplace, sizes)[0]

    def _by_points(self, values: Named, laplace: Laplace) -> Iterator[tuple[Sizes, Array]]:
        """Each Sobol rule is as wide as the last one found the posterior."""
        dimension = self.coefficients.size
        products = np.eye(dimension)
        for size in self._ladder():
            widens = dimension > PRODUCT_DIMENSIONS and size >= _WIDENED
            for _ in range(4):
                rule, before = normal_rule(size, dimension), products
                sizes = self.sizes._replace(rule=rule.widened(before) if widens else rule)
                moments, products = self._moments(values, laplace, sizes)
                if not widens or np.linalg.norm(products, 2) < 1.25 * np.linalg.norm(before, 2):
                    break
            yield sizes, moments

    def _take_confirmed(
        self, results: Iterator[tuple[Sizes, Array]], shares: Array, tol: float, field: str
    ) -> float:
        """A small Sobol rule may be worse than a normal law, so each rule tries all before it."""
        earlier = [next(results)]
        bends = self.model.link.name != "identity" and self.coefficients.size <= PRODUCT_DIMENSIONS
        for finest, fine in results:
            for sizes, coarse in earlier:
                # X bends over a unit of a wide predictor, and so depends on its tails.
                bending = fine[1].clip(1, 3) if bends else 1.0
                errors = (_differences(coarse, fine) * shares * bending).max(axis=0)
                if errors.max() <= _BUDGET * tol:
                    self.sizes = sizes
                    return float(errors.max())
            earlier.append((finest, fine))
            errors = errors / 2  # four times the points at least halve a Sobol rule's error
            if len(finest.rule.points) > 1024 and errors.max() <= _BUDGET * tol:
                break
        self.sizes = finest
        if not errors.max() <= tol:
            raise ConvergenceError(self._unsettled(field, errors, tol))
        return float(errors.max())

    def _ladder(self) -> tuple[int, ...]:
        """The sizes of the coefficients' rules."""
        if (dimension := self.coefficients.size) <= PRODUCT_DIMENSIONS:
            sizes = _HERMITE_POINTS + _FURTHER_POINTS * (dimension == 1)
            return tuple(size**dimension for size in sizes)
        cheap = min(2 * BLOCK // (self.sample.size * self.sizes.nodes), _WIDENED)
        return (1, *(size for size in _SOBOL_POINTS if size >= max(cheap, 2 * dimension + 3)))

    def _moments(self, values: Named, laplace: Laplace, sizes: Sizes) -> tuple[Array, Array]:
        """The mean, sd and skewness of each coefficient, then of some predictors: (3, K, ·).

        Also the second moments of the rule's points under the posterior, less their noise.
        """
        sample, dimension, points = self.sample, self.coefficients.size, sizes.rule.points
        members, powers = self.integrated(values, laplace, sizes, self.grouped)
        rows = np.arange(sample.size)[scattered(sample.size, _CHECKED)]
        group = sample.starts.searchsorted(rows, "right") - 1
        design, scale = sample.design[:, rows], self.model.group_scale(values)[..., None]
        design = np.hstack([np.eye(dimension), design])
        shifts = points @ members.root @ design
        origin, (one, two, three) = members.coefficients @ design, np.zeros((3, *shifts.shape))
        if self.grouped:
            for r, (moment, power) in enumerate(zip((one, two, three), powers, strict=True), 1):
                moment[..., dimension:] = scale**r * power[:, : len(points), group]
        shares = members.shares[:, None]
        shifts += one
        mean = shares @ shifts
        shifts -= mean
        squares = shifts * shifts
        variance = (shares @ (squares + two))[:, 0]
        third = (shares @ (shifts * (squares + 3 * two) + three))[:, 0]
        if len(points) == 1:
            slopes = np.pad(scale * laplace.slopes[..., group], [(0, 0), (0, 0), (dimension, 0)])
            variance += np.square(members.root @ (design + slopes)).sum(axis=1)
        sd = np.sqrt(variance).clip(1e-9 * self.model.scaling.unit)
        shares = members.shares.mean(axis=0)
        noise = np.sqrt(4 * max(dimension - 5, 0) * abs(shares @ shares - 1 / shares.size))
        products = (points.T * shares) @ points - noise * np.eye(dimension)
        return np.array([origin + mean[:, 0], sd, third / sd**3]), products

    def _unsettled(self, field: str, errors: Array, tol: float) -> str:
        what, mend = "the groups' levels", "give group_scale a narrower prior"
        if field == "points" and self.model.used.size:
            worst = errors[self.model.intercept : self.coefficients.size].argmax()
            name = self.model.family.coefficients[self.model.used[worst]]
            what, mend = f"the coefficient of {name!r}", "drop it if it separates the readings"
        return (
            f"the posterior of {what} is too far from normal to integrate within tol={tol:g}; "
            f"{mend}, or give tol={3 * errors.max():.1g}"
        )


def _differences(coarse: Array, fine: Array) -> Array:
    """In units of `tol`. A skewness moves a cdf by a fifteenth of itself."""
    mean, sd, skewness = abs(coarse - fine)
    return np.maximum(np.maximum(mean, sd) / fine[1], skewness / 15)


def weigh(sample: Sample, guess: Mapping[str, float], tol: float, plugin: bool) -> Weighed:
    """The posterior of one sequence; with `plugin`, its most likely member."""
    model = sample.model
    coordinates = Coordinates({n: p for n, p in model.priors.items() if isinstance(p, Continuous)})
    cells = [_Cell(sample, coordinates, fixed, plugin) for fixed in _discrete_members(model)]
    for cell in cells:
        cell.find_mode(guess)
    lead = max(cells, key=lambda cell: cell.solver.best)
    if not lead.solver.best > -1e90:
        raise Impossible("no member of the family allows these readings; widen the family")
    # The rules must hold where the groups differ more than at the mode.
    further = lead.widths * [1.5 * (name == "group_scale") for name in coordinates.priors]
    points = np.unique([lead.mode, lead.mode + further * (further > 0.1)], axis=0)
    error, solver = math.inf, lead.rough
    if solver and not model.family.grouped:  # more rows bring a posterior nearer to a normal law
        error = solver.normal_error(lead.values(points)) / 2
    if not error <= tol:
        error = lead.solver.choose_sizes(lead.values(points), _SHARES[: len(points)], tol)
    sizes = lead.solver.sizes
    rule = sizes.rule.points, normalised(sizes.rule.log_weights, 0)[0]
    for cell in cells:
        cell.solver.sizes = sizes
    if plugin:
        members = max((cell.most_likely() for cell in cells), key=lambda m: m.weights[0])
        _refuse_runaway(model, members.coefficients[0])
        certain = members._replace(weights=np.ones(1), root=0 * members.root)
        return Weighed(certain, sizes.nodes, *rule, [], float(members.weights[0]), error)
    parts, grids, errors = zip(*(cell.integrated(tol) for cell in cells), strict=True)
    members = Members.joined([*parts])
    weights, log_evidence = normalised(members.weights, 0)
    members = members._replace(weights=weights)
    return Weighed(members, sizes.nodes, *rule, [*grids], float(log_evidence), max(error, *errors))


class _Cell:
    """The continuous parameters, given values of the discrete ones and their prior mass."""

    mode: Array
    widths: Array

    def __init__(
        self,
        sample: Sample,
        coordinates: Coordinates,
        fixed: tuple[Mapping[str, float], float],
        plugin: bool,
    ) -> None:
        self.coordinates, self.fixed, self.plugin = coordinates, fixed, plugin
        self.solver = _Solver(sample, plugin, np.zeros((1, len(sample.design))))
        self.rough: _Solver | None = None  # that of a part of a large sample
        self.found: dict[bytes, tuple[Members, int]] = {}

    def values(self, points: Array) -> dict[str, Array]:
        fixed = {name: np.full(len(points), float(v)) for name, v in self.fixed[0].items()}
        return fixed | self.coordinates.values(points.clip(-50, 50))

    def heights(self, points: Array) -> Array:
        members = self.solver(self.values(points), len(points))
        self.found |= {point.tobytes(): (members, k) for k, point in enumerate(points)}
        log_prior = 0 if self.plugin else self.coordinates.log_prior(points) + self.fixed[1]
        return np.nan_to_num(members.weights + log_prior, nan=-math.inf, neginf=-math.inf)

    def find_mode(self, guess: Mapping[str, float]) -> None:
        sample, solver = self.solver.sample, self.solver
        point = self.coordinates.point(guess)
        widths = np.full(point.size, 0.5)
        if sample.readings > _LARGE:
            codes = sample.codes[sample.starts]
            if codes.size > _MANY_GROUPS:
                part = sample.of_groups(codes[scattered(codes.size, codes.size // 16)])
            else:
                part = sample.take(scattered(sample.size, sample.size // 16))
            if part.size < sample.size / 2:
                rough = _Cell(part, self.coordinates, self.fixed, self.plugin)
                rough.find_mode(guess)
                point, widths = rough.mode, rough.widths / np.where(rough.widths < 0.3, 4, 1)
                solver.coefficients, self.rough = rough.solver.coefficients, rough.solver
        near = 10.0 if widths.max(initial=0) < 0.05 else 0.3
        self.mode, self.widths = climb(self.heights, point, widths, near)
        if not point.size:
            self.heights(point[None])

    def most_likely(self) -> Members:
        point = climb(self.heights, self.mode, self.widths, 1e-4)[0]
        return self.solver(self.values(point[None]), 1)

    def integrated(self, tol: float) -> tuple[Members, tuple[Grid, Array], float]:
        self.found.clear()
        grid, index, log_masses, error = explore(self.heights, self.mode, self.widths, tol)
        found = (self.found[point.tobytes()] for point in grid.points(index))
        members = Members.joined([batch.take(slice(k, k + 1)) for batch, k in found])
        kept = np.isfinite(log_masses)
        return members._replace(weights=log_masses).take(kept), (grid, index[kept]), error


def _discrete_members(model: Model) -> list[tuple[dict[str, float], float]]:
    """Each combination of the discrete parameters' values, and the log of its prior mass."""
    priors = {n: p for n, p in model.priors.items() if not isinstance(p, Continuous)}
    if math.prod(prior.size for prior in priors.values()) > _MOST_CELLS:
        raise ValueError(
            f"with covariates or groups, the priors of {', '.join(priors)} may have at most "
            f"{_MOST_CELLS} values in all; give a shorter cmix.Choice, or a continuous prior"
        )
    if len(free := [name for name in model.priors if name not in priors]) > MAX_CONTINUOUS:
        raise ValueError(
            f"{len(free)} parameters are continuous ({', '.join(free)}), and the limit is "
            f"{MAX_CONTINUOUS}; fix one, or give it a cmix.Choice"
        )
    members, log_prior = product({n: p.window(int(p.size)) for n, p in priors.items()})
    return [({n: v[k] for n, v in members.items()}, mass) for k, mass in enumerate(log_prior)]


def _refuse_runaway(model: Model, coefficients: Array) -> None:
    sizes = abs(coefficients[model.intercept :])
    if model.link.name != "identity" and sizes.max(initial=0) > _RUNAWAY / 2:
        name = model.family.coefficients[model.used[sizes.argmax()]]
        raise ValueError(
            f"the column {name!r} of covariates separates the readings, so no coefficient is the "
            'most likely; use method="mixture", or drop it'
        )
