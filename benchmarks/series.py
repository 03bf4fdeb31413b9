"""The quality of walks and chains: python -m benchmarks.series [memory bits short wrong]"""

import argparse
import tracemalloc
import warnings

import numpy as np

import cmix
from benchmarks.jobs.series import BITS, RATES, WALK, bits
from cmix import UNKNOWN, Compound, channels, sources

TREND = Compound(sources.Walk(order=2), channels.Normal(noise=UNKNOWN))


def dude(y, flip, k):
    """Weissman and others' DUDE for bits, with k on each side. It is told the flip rate."""
    inner, contexts = y[k:-k].astype(np.intp), 0
    for shift in (*range(k), *range(k + 1, 2 * k + 1)):
        contexts = 2 * contexts + y[shift : shift + inner.size].astype(np.intp)
    counts = np.bincount(2 * contexts + inner, minlength=2 * 4**k).reshape(-1, 2)
    rare = counts < 2 * flip * (1 - flip) * counts.sum(axis=1, keepdims=True)
    return np.r_[y[:k], inner ^ rare[contexts, inner], y[-k:]]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def memory():
    header("T = 1e6", "members", "extra memory over the input as float64")
    for name, family, y in (
        ("walk", WALK, WALK.given(step=0.3, noise=1).sample(10**6, 0)[1]),
        ("constant signal", WALK, np.random.default_rng(0).normal(size=10**6)),
        ("bits", BITS, [*bits(10**6, 0.01, 0.2)][1]),
        ("two rates", RATES, RATES.given(levels=[3, 8], switch=0.05).sample(10**6, 0)[1]),
    ):
        members = cmix.fit(y, family).weights.size
        tracemalloc.start()
        cmix.denoise(y, family)
        row(name, members, f"{tracemalloc.get_traced_memory()[1] / (8 * y.size):.1f}")
        tracemalloc.stop()


def errors_of_bits():
    header("switch", "flip", "oracle", "cmix", "DUDE, at its best k")
    for switch, flip in [(s, f) for s in (0.01, 0.05, 0.2) for f in (0.01, 0.1, 0.2)]:
        x, y = bits(10**6, switch, flip)
        found = [cmix.denoise(y, each) for each in (BITS.given(switch=switch, flip=flip), BITS)]
        errors = [np.mean(each != x) for each in found]
        errors.append(min(np.mean(dude(y, flip, k) != x) for k in range(1, 9)))
        row(switch, flip, *(f"{error / np.mean(y != x):.4f}" for error in errors))


def short():
    header("T = 50, 300 runs", "measure", "mixture", "plug-in")
    for family, truth in (
        *((WALK, {"step": step, "noise": 1}) for step in (0.1, 0.3, 1, 3)),
        (TREND, {"step": 0.03, "noise": 1}),
        (BITS, {"switch": 0.05, "flip": 0.1}),
        (BITS, {"switch": 0.2, "flip": 0.2}),
    ):
        x, y = family.given(**truth).sample((300, 50), 0)
        laws = [cmix.infer(y, family, axis=1, method=method) for method in ("mixture", "plugin")]
        name = ", ".join(f"{key} {value}" for key, value in truth.items())
        if family is BITS:
            chances = [law.pmf(x) for law in laws]
            shares = [np.mean(p < 0.01) / np.mean(abs(p - 0.5) > 0.49) for p in chances]
            row(f"bits, {name}", "wrong when 99% sure", *(f"{share:.1%}" for share in shares))
        else:
            shares = [np.mean(abs(law.cdf(x) - 0.5) < 0.475) for law in laws]
            name = f"order {family.source.order}, {name}"
            row(name, "95% intervals hold", *(f"{share:.1%}" for share in shares))


def wrong():
    header("signal", "family", "error over the readings'", "also")
    rng = np.random.default_rng(0)
    x = np.repeat(np.arange(20) % 2 * 10.0, 500)
    y = x + rng.normal(size=x.size)
    beside = np.isin(np.arange(x.size) % 500, [0, 499])
    for name, family in (
        ("`Walk()`", WALK),
        ("`Chain(2)`", Compound(sources.Chain(2), WALK.channel)),
    ):
        law = cmix.infer(y, family)
        ratio = np.mean((law.mean() - x) ** 2) / np.mean((y - x) ** 2)
        held = np.mean(abs(law.cdf(x) - 0.5)[beside] < 0.475)
        row("jumps of 10 sd", name, f"{ratio:.2g}", f"95% intervals hold {held:.0%} beside a jump")
    x = np.resize(np.array([0, 0, 1, 0, 1, 1, 1, 0, 1, 0, 0, 1], np.uint8), 10**5)
    y = x ^ (rng.random(x.size) < 0.1)
    ours, theirs = (
        np.mean(e != x) / np.mean(y != x) for e in (cmix.denoise(y, BITS), dude(y, 0.1, 4))
    )
    row("12 bits repeated, flip 0.1", "`Chain([0, 1])`", f"{ours:.2g}", f"DUDE {theirs:.2g}")


if __name__ == "__main__":
    tables = {
        "memory": memory,
        "bits": errors_of_bits,
        "short": short,
        "wrong": wrong,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help="by default, all")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for table in options.tables:
        tables[table]()
