"""Denoise four real data sets, by the mixture and by the plug-in."""

import numpy as np

import cmix


def lip_cancer():
    print("Lip cancer in Scotland: relative risks, with no family named.")
    areas = cmix.datasets.lip_cancer()
    law = cmix.infer(areas["cases"], exposure=areas["expected"])
    columns = areas["district"], areas["cases"] / areas["expected"], law.mean(), *law.interval()
    rows = list(zip(*columns, strict=True))
    print(f"{'district':>15}{'raw':>7}{'shrunk, 95% interval':>23}")
    for district, raw, mean, low, high in rows[:3] + rows[-3:]:
        print(f"{district:>15}{raw:7.2f}{mean:10.2f} [{low:4.2f}, {high:4.2f}]")


def print_intervals(heading, y, family, shown, **per_position):
    """Each method's means and 95% intervals at the readings `shown`."""
    columns = []
    for method in ("mixture", "plugin"):
        law = cmix.fit(y, family, method=method, **per_position).posterior(shown, **per_position)
        rows = zip(law.mean(), *law.interval(0.95), strict=True)
        columns.append([f"{mean:8.2f} [{low:6.2f}, {high:6.2f}]" for mean, low, high in rows])
    print(f"{heading:>9}{'mixture, 95% interval':>27}{'plug-in, 95% interval':>27}")
    for reading, mixture, plugin in zip(shown, *columns, strict=True):
        print(f"{reading:9g}{mixture:>27}{plugin:>27}")


def eight_schools():
    print(
        "\nEight schools: the effect of coaching. The plug-in decides that all schools are equal."
    )
    y, se = cmix.datasets.eight_schools()
    print_intervals("estimate", y, cmix.NormalMeans(noise=1), y, se=se)


def insurance_claims():
    print("\nInsurance claims: a policy's yearly rate. With 9,461 policies the two methods agree.")
    print_intervals("claims", cmix.datasets.insurance_claims(), cmix.GammaPoisson(), np.arange(7))


def alpha_decays():
    rng = np.random.default_rng(1910)
    clean = rng.permutation(cmix.datasets.alpha_decays())
    unit = (2 / 3) ** 0.5
    readings = clean + rng.poisson(3 * unit, clean.size)
    # Unknown numbers of sources: signal in units of half Rutherford's rate, background in `unit`.
    family = cmix.PoissonBackground(cmix.Multiples(clean.mean() / 2), cmix.Multiples(unit))

    print("\nRutherford and Geiger's alpha counts, plus a simulated background of 2.45 each.")
    print("Mean absolute error against the real counts:")
    print(f"{'stretch':>9}{'raw':>9}{'plug-in':>9}{'mixture':>9}")
    for length in (4, 16, 163, clean.size):
        x, y = clean.reshape(-1, length), readings.reshape(-1, length)
        plugin = cmix.denoise(y, family, "absolute", method="plugin", axis=1)
        mixture = cmix.denoise(y, family, "absolute", axis=1)
        print(f"{length:9}" + "".join(f"{np.abs(e - x).mean():9.3f}" for e in (y, plugin, mixture)))


if __name__ == "__main__":
    lip_cancer()
    eight_schools()
    insurance_claims()
    alpha_decays()
