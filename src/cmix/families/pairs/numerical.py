"""Any source through any channel, by integration over X."""

from cmix.families.pairs.base import Pair


class Numerical(Pair):
    pass
