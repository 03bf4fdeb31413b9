"""What mypy makes of a user's program."""

import re
from pathlib import Path

import pytest

import cmix

PROGRAM = """
import numpy as np
import cmix

y, family = np.zeros(3), cmix.NormalMeans(noise=1)
reveal_type(cmix.denoise(y, family, se=2))
reveal_type(cmix.fit([1.0, 2], family).posterior([1.0, 2]).mean())
reveal_type(cmix.codes.length([1, 2], cmix.codes.Poisson()))
cmix.denoise(y, cmix.Compound(cmix.sources.Laplace(0), cmix.channels.StudentT(4)))
cmix.denoise(y, family, method="plugn")  # wrong
cmix.fitt(y, family)  # wrong
cmix.sources.Normal(mean="0")  # wrong
"""


def test_results_have_types_and_slips_are_errors(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "cmix").symlink_to(Path(cmix.__file__).parent)
    monkeypatch.chdir(tmp_path)
    report = api.run(["--follow-imports=silent", "-c", PROGRAM])[0]
    revealed = re.findall(r'Revealed type is "(.*)"', report)
    assert [kind.partition("[")[0] for kind in revealed] == [*["numpy.ndarray"] * 2, "float"], (
        report
    )
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
    assert set(map(int, re.findall(r"<string>:(\d+): error", report))) == wrong, report
