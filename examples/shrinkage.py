"""The default call, as a forest plot

Each school's raw estimate is drawn towards the others', the noisiest the most.
Give a path to choose where the picture goes.
"""

import sys

import matplotlib.pyplot as plt

import cmix

y, se = cmix.datasets.eight_schools()
figure, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
cmix.plot.forest(cmix.infer(y, se=se), labels=[f"school {name}" for name in "ABCDEFGH"], ax=ax)
ax.set_xlabel("effect of coaching, in points, with 95% intervals")
figure.savefig(sys.argv[1] if sys.argv[1:] else "shrinkage.png", dpi=110)
