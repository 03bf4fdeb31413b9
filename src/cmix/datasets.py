"""Small published data sets."""

from typing import NamedTuple

import numpy as np

from cmix._typing import Array

__all__ = [
    "Estimates",
    "Series",
    "alpha_decays",
    "bcg",
    "earthquakes",
    "eight_schools",
    "insurance_claims",
    "lip_cancer",
    "nile",
]


class Estimates(NamedTuple):
    """Noisy estimates `y` and their standard errors `se`."""

    y: Array
    se: Array


class Series(NamedTuple):
    """Readings `y`, and the year of each."""

    y: Array
    time: Array


def alpha_decays() -> Array:
    """Scintillations in each of 2,608 equal intervals (Rutherford and Geiger, 1910).

    The source gives only how often each count occurred, so the counts come sorted.
    """
    intervals = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]
    return np.repeat(np.arange(len(intervals)), intervals)


def insurance_claims() -> Array:
    """Claims on each of 9,461 policies of La Royale Belge, sorted.

    The data are Thyrion's, as printed in Efron and Hastie (2016), Table 6.1.
    """
    policies = [7840, 1317, 239, 42, 14, 4, 4, 1]
    return np.repeat(np.arange(len(policies)), policies)


def eight_schools() -> Estimates:
    """The estimated effects of coaching in eight schools, with standard errors (Rubin, 1981)."""
    return Estimates(
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    )


def nile() -> Series:
    """The Nile's flow at Aswan in each year from 1871 to 1970, in 10^8 m³ (Cobb, 1978)."""
    flows = (
        "1120 1160 963 1210 1160 1160 813 1230 1370 1140 995 935 1110 994 1020 960 1180 799 958 "
        "1140 1100 1210 1150 1250 1260 1220 1030 1100 774 840 874 694 940 833 701 916 692 1020 "
        "1050 969 831 726 456 824 702 1120 1100 832 764 821 768 845 864 862 698 845 744 796 1040 "
        "759 781 865 845 944 984 897 822 1010 771 676 649 846 812 742 801 1040 860 874 848 890 "
        "744 749 838 1050 918 986 797 923 975 815 1020 906 901 1170 912 746 919 718 714 740 "
    )
    return Series(np.array(flows.split(), float), np.arange(1871, 1971))


def earthquakes() -> Series:
    """Earthquakes of magnitude 7 or more in the world, in each year from 1900 to 2006.

    The data are the US Geological Survey's, as printed in Zucchini and MacDonald, Hidden Markov
    Models for Time Series.
    """
    counts = (
        "13 14 8 10 16 26 32 27 18 32 36 24 22 23 22 18 25 21 21 14 8 11 14 23 18 17 19 20 22 19 "
        "13 26 13 14 22 24 21 22 26 21 23 24 27 41 31 27 35 26 28 36 39 21 17 22 17 19 15 34 10 "
        "15 22 18 15 20 15 22 19 16 30 27 29 23 20 16 21 21 25 16 18 15 18 14 10 15 8 15 6 11 8 7 "
        "18 16 13 12 13 20 15 16 12 18 15 16 13 15 16 11 11 "
    )
    return Series(np.array(counts.split(), np.int64), np.arange(1900, 2007))


def bcg() -> dict[str, Array]:
    """Thirteen trials of the BCG vaccine against tuberculosis (Colditz et al., 1994), by column.

    `y` is the log of each trial's risk ratio, and `se` its standard error.
    """
    table = {
        "vaccinated_cases": np.array([4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27]),
        "vaccinated": np.array(
            [123, 306, 231, 13598, 5069, 1541, 2545, 88391, 7499, 1716, 50634, 2498, 16913]
        ),
        "control_cases": np.array([11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29]),
        "controls": np.array(
            [139, 303, 220, 12867, 5808, 1451, 629, 88391, 7277, 1665, 27338, 2341, 17854]
        ),
        "latitude": np.array([44, 55, 42, 52, 13, 44, 19, 13, 27, 42, 18, 33, 33]),
        "year": np.array(
            [1948, 1949, 1960, 1977, 1973, 1953, 1973, 1980, 1968, 1961, 1974, 1969, 1976]
        ),
    }
    cases, vaccinated, control_cases, controls, *_ = table.values()
    y = np.log(cases / vaccinated / (control_cases / controls))
    se = np.sqrt(1 / cases - 1 / vaccinated + 1 / control_cases - 1 / controls)
    return table | {"y": y, "se": se}


def lip_cancer() -> dict[str, Array]:
    """Lip cancer in Scotland's 56 districts, by column (Clayton and Kaldor, 1987).

    `expected` is the number of cases at the national rates for each age, and `outdoors` the share
    of workers in farming, fishing and forestry (Breslow and Clayton, 1993).
    """
    district = (
        "skye-lochalsh banff-buchan caithness berwickshire ross-cromarty orkney moray shetland "
        "lochaber gordon western.isles sutherland nairn wigtown NE.fife kincardine badenoch "
        "ettrick inverness roxburgh angus aberdeen argyll-bute clydesdale kirkcaldy dunfermline "
        "nithsdale east.lothian perth-kinross west.lothian cumnock-doon stewartry midlothian "
        "stirling kyle-carrick inverclyde cunninghame monklands dumbarton clydebank renfrew "
        "falkirk clackmannan motherwell edinburgh kilmarnock east.kilbride hamilton glasgow "
        "dundee cumbernauld bearsden eastwood strathkelvin tweeddale annandale "
    )
    cases = (
        "9 39 11 9 15 8 26 7 6 20 13 5 3 8 17 9 2 7 9 7 16 31 11 7 19 15 7 10 16 11 5 3 7 8 11 9 "
        "11 8 6 4 10 8 2 6 19 3 2 3 28 6 1 1 1 1 0 0 "
    )
    expected = (
        "1.4 8.7 3.0 2.5 4.3 2.4 8.1 2.3 2.0 6.6 4.4 1.8 1.1 3.3 7.8 4.6 1.1 4.2 5.5 4.4 10.5 "
        "22.7 8.8 5.6 15.5 12.5 6.0 9.0 14.4 10.2 4.8 2.9 7.0 8.5 12.3 10.1 12.7 9.4 7.2 5.3 18.8 "
        "15.8 4.3 14.6 50.7 8.2 5.6 9.3 88.7 19.6 3.4 3.6 5.7 7.0 4.2 1.8 "
    )
    outdoors = (
        "0.16 0.16 0.1 0.24 0.1 0.24 0.1 0.07 0.07 0.16 0.07 0.16 0.1 0.24 0.07 0.16 0.1 0.07 "
        "0.07 0.1 0.07 0.16 0.1 0.07 0.01 0.01 0.07 0.07 0.1 0.1 0.07 0.24 0.1 0.07 0.07 0.0 0.1 "
        "0.01 0.16 0.0 0.01 0.16 0.16 0.0 0.01 0.07 0.01 0.01 0.0 0.01 0.01 0.0 0.01 0.01 0.16 "
        "0.1 "
    )
    return {
        "district": np.array(district.split()),
        "cases": np.array(cases.split(), np.int64),
        "expected": np.array(expected.split(), float),
        "outdoors": np.array(outdoors.split(), float),
    }
