"""False discoveries, power and coverage where the noise is estimated. It prints Markdown tables.

python -m benchmarks.noise_quality [discoveries|coverage|backgrounds] [--model …] [--seed …]
"""

import argparse
import itertools
import warnings

import numpy as np
from scipy import optimize, special, stats

import cmix

VARIANCES = {
    "equal": lambda rng, size: np.ones(size),
    "log-normal": lambda rng, size: rng.lognormal(0, 1, size),
    "inverse χ²": lambda rng, size: 4 / rng.chisquare(4, size),
}
FDR = 0.05


def readings_of(x, variances, count, rng):
    """Replicates whose mean has about unit noise."""
    sd = np.sqrt(count * VARIANCES[variances](rng, x.size))
    return rng.normal(x[:, None], sd[:, None], (x.size, count))


def summarised(readings):
    count = readings.shape[1]
    return readings.mean(axis=1), readings.std(axis=1, ddof=1) / count**0.5, count - 1


def posterior(model, readings, null):
    y, se, df = summarised(readings)
    own = {"mean": 0, "sparsity": cmix.UNKNOWN} if null else {}
    if model == "replicates":
        return cmix.infer(readings, cmix.NormalMeans(noise=cmix.UNKNOWN, replicates=df + 1, **own))
    if model == "named":
        return cmix.infer(y, cmix.NormalMeans(noise=1, **own), se=se, df=df)
    return cmix.infer(y, cmix.sources.Flexible(null=0 if null else None), se=se, df=df)


def moderated(se, df):
    """Each reading's moderated error and degrees of freedom, by Smyth's (2004) moments."""
    logs = 2 * np.log(se) - special.digamma(df / 2) + np.log(df / 2)
    excess = max(logs.var(ddof=1) - special.polygamma(1, df / 2), 1e-5)
    half = optimize.brentq(lambda h: special.polygamma(1, h) - excess, 1e-3, 1e7)
    scale = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    return np.sqrt((2 * half * scale + df * se**2) / (2 * half + df)), 2 * half + df


def moderated_test(y, se, df):
    """The discoveries of a moderated t-test under Benjamini and Hochberg's rule."""
    se, df = moderated(se, df)
    return stats.false_discovery_control(2 * stats.t.sf(abs(y) / se, df)) <= FDR


def holds(law, x):
    """The share of equal-tailed 95% intervals that hold a continuous X."""
    return np.mean(abs(law.cdf(x) - 0.5) <= 0.475)


def discoveries(options, rng):
    heads = "clean runs of pure noise | false share | the t-test's | found | by the t-test"
    print(f"| replicates | variances | {heads} |\n|--:|---|--:|--:|--:|--:|--:|")
    size = options.sizes[-1]
    for count, variances in itertools.product(options.replicates, VARIANCES):
        runs = []
        for _ in range(options.runs):
            noise = readings_of(np.zeros(size), variances, count, rng)
            clean = not posterior(options.model, noise, True).discoveries(FDR).any()
            x = rng.normal(0, 4, size) * (rng.random(size) < 0.2)
            readings = readings_of(x, variances, count, rng)
            found = posterior(options.model, readings, True).discoveries(FDR)
            theirs = moderated_test(*summarised(readings))
            false = [each[x == 0].sum() / max(each.sum(), 1) for each in (found, theirs)]
            runs.append([clean, *false, found[x != 0].sum(), theirs[x != 0].sum()])
        cells = "{:.0%} | {:.1%} | {:.1%} | {:.1f} | {:.1f}".format(*np.mean(runs, axis=0))
        print(f"| {count} | {variances} | {cells} |", flush=True)


def coverage(options, rng):
    print("| replicates | variances | T = " + " | ".join(map(str, options.sizes)) + " |")
    print("|--:|---|" + "--:|" * len(options.sizes))
    for count, variances in itertools.product(options.replicates, VARIANCES):
        shares = []
        for size in options.sizes:
            held = []
            for run in range(max(-(-options.runs * 40 // size), 3)):
                x = rng.normal(0, (0.5, 1.5, 4)[run % 3], size)
                law = posterior(options.model, readings_of(x, variances, count, rng), False)
                held.append(holds(law, x))
            shares.append(f"{np.mean(held):.1%}")
        print(f"| {count} | {variances} | {' | '.join(shares)} |", flush=True)


def backgrounds(options, rng):
    laws = {
        "equal": lambda size: np.ones(size),
        "gamma": lambda size: rng.gamma(3, 1 / 3, size),
        "log-normal": lambda size: rng.lognormal(-0.125, 0.5, size),
    }
    family = None if options.model == "default" else cmix.GammaPoisson()
    print("| background counts | alpha | " + " | ".join(laws) + " |\n|--:|--:|--:|--:|--:|")
    for level, alpha in itertools.product((0.3, 3, 30), (0.2, 1)):
        shares = []
        for law in laws.values():
            held = []
            for _ in range(options.runs):
                x, b = rng.gamma(1, 2, 5000), level * law(5000)
                on, off = rng.poisson(x + b), rng.poisson(b / alpha)
                low, high = cmix.infer(on, family, off=off, alpha=alpha).interval(0.95)
                held.append(np.mean((low <= x) & (x <= high)))
            shares.append(f"{np.mean(held):.1%}")
        print(f"| {level} | {alpha} | {' | '.join(shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tables = {table.__name__: table for table in (discoveries, coverage, backgrounds)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--model", choices=["default", "named", "replicates"], default="default")
    parser.add_argument("--replicates", type=int, nargs="+", default=[2, 3, 20])
    parser.add_argument("--sizes", type=int, nargs="+", default=[5, 20, 2000])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cmix.MisfitWarning)
    tables[options.table](options, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
