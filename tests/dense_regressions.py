"""Regressions by brute force, with SciPy's laws and the priors that the manual states."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats


def normalised(logs):
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def summary(weights, law):
    """Of a mixture whose terms lie along all axes but the last."""

    def average(terms):
        terms = weights * terms
        return terms.reshape(-1, terms.shape[-1]).sum(axis=0)

    mean = average(law.mean())
    sd = np.sqrt(average(law.var() + (law.mean() - mean) ** 2))
    return SimpleNamespace(mean=mean, sd=sd, cdf=lambda x: average(law.cdf(x)))


def normal(y, se, design, prior_mean, prior_sd, group, scales, group_scales, log_prior):
    """X and the coefficients, from the joint normal law at each point of a grid."""
    same, logs, laws, slopes = np.equal.outer(group, group), [], [], []
    across, origin = design * prior_sd**2, design @ prior_mean
    for scale in scales:
        for group_scale in group_scales:
            prior = across @ design.T + group_scale**2 * same + scale**2 * np.eye(y.size)
            total = prior + np.diag(se**2)
            inverse = np.linalg.inv(total)
            pull = inverse @ (y - origin)
            logs.append(-(np.linalg.slogdet(total)[1] + pull @ (y - origin)) / 2)
            laws.append([y - se**2 * pull, np.sqrt(se**2 - se**4 * inverse.diagonal())])
            variances = prior_sd**2 - np.diag(across.T @ inverse @ across)
            slopes.append([prior_mean + across.T @ pull, np.sqrt(variances)])
    logs = np.array(logs) + np.ravel(log_prior)
    weights = normalised(logs)[:, None]
    x, coefficients = (summary(weights, stats.norm(*np.swapaxes(a, 0, 1))) for a in (laws, slopes))
    return x, coefficients, weights.reshape(len(scales), -1)


def gamma_poisson(y, exposure):
    def formulas(shape, predictor):
        mean = np.exp(predictor)
        logs = stats.nbinom.logpmf(y, shape, shape / (shape + mean * exposure))
        return logs, stats.gamma(shape + y, scale=1 / (shape / mean + exposure))

    return formulas


def beta_binomial(y, trials):
    def formulas(concentration, predictor):
        a, b = concentration * special.expit(predictor), concentration * special.expit(-predictor)
        return stats.betabinom.logpmf(y, trials, a, b), stats.beta(a + y, b + trials - y)

    return formulas


def grouped(formulas, group, values, value_prior, levels, centre_prior, scales, scale_prior):
    """X; and the weights of `values` × `scales`. The centre lies on the grid of `levels` too."""
    logs, law = formulas(values[:, None, None], levels[:, None])
    likelihood = np.exp(logs @ np.equal.outer(group, np.unique(group))) + 1e-300
    posterior, weights = 0, []
    for scale, mass in zip(scales, scale_prior, strict=True):
        step, gaps = levels[1] - levels[0], np.subtract.outer(levels, levels)
        kernel = stats.norm.pdf(gaps, 0, scale) * step if scale > step * 0.7 else None
        if kernel is None:  # three points with the same variance
            side = (scale / step) ** 2 / 2
            kernel = (gaps == 0) * (1 - 2 * side) + np.isclose(abs(gaps), step) * side
        each = kernel @ likelihood + 1e-300
        joint = each.prod(axis=2) * centre_prior * value_prior[:, None] * mass
        posterior = posterior + likelihood * (kernel @ (joint[..., None] / each))
        weights.append(joint.sum(axis=1))
    total = np.sum(weights)
    return summary(posterior[..., group] / total, law), np.transpose(weights) / total


def distance(law, wanted, marks=(-1.5, -0.3, 0.5, 2.0)):
    """The greatest error of a mean or an sd, in sds; and that of a cdf."""
    moments = np.array([law.mean() - wanted.mean, law.std() - wanted.sd]) / wanted.sd
    places = [wanted.mean + mark * wanted.sd for mark in marks]
    return abs(moments).max(), max(abs(law.cdf(x) - wanted.cdf(x)).max() for x in places)


def by_quadrature(x, source, likelihood):
    """The formulas of any pair. `source(value, predictor)` is a law; `likelihood` is (X, rows)."""
    middles = (x[1:] + x[:-1]) / 2

    def formulas(value, predictor):
        masses = np.diff(source(value, predictor).cdf(x))
        total = masses @ likelihood + 1e-300

        def average(terms):
            return masses @ (terms * likelihood) / total

        def cdf(at):
            return average(((at - x[:-1, None]) / np.diff(x)[:, None]).clip(0, 1))

        mean = average(middles[:, None])
        variance = average(middles[:, None] ** 2) - mean**2
        return np.log(total), SimpleNamespace(mean=lambda: mean, var=lambda: variance, cdf=cdf)

    return formulas
