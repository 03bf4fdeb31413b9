import os
import subprocess
import sys

import numpy as np

import cmix
from cmix._core import parallel


def parse(report):
    pairs = (line.split(":") for line in report.splitlines())
    return {name: value.strip() for name, value in pairs}


def test_report_names_the_build(capsys):
    cmix.show_config()
    facts = parse(capsys.readouterr().out)
    assert facts["cmix"] == cmix.__version__
    assert facts["numpy"] == np.__version__
    assert facts["OpenMP"] == ("yes" if parallel.OPENMP else "no")
    assert facts["vector level"] in ("baseline", "avx2", "avx512")


def test_report_follows_the_thread_setting(capsys):
    with cmix.threads(3):
        cmix.show_config()
    facts = parse(capsys.readouterr().out)
    assert facts["threads"] == ("3" if facts["OpenMP"] == "yes" else "1")


def facts_with(**variables):
    report = subprocess.check_output(
        [sys.executable, "-c", "import cmix; cmix.show_config()"],
        env=os.environ | variables,
        text=True,
    )
    return parse(report)


def test_report_follows_omp_num_threads():
    assert facts_with(OMP_NUM_THREADS="1")["threads"] == "1"


def test_the_environment_caps_the_vector_level():
    widest = facts_with(CMIX_VECTOR_LEVEL="")["vector level"]
    capped = "avx2" if widest == "avx512" else widest
    assert facts_with(CMIX_VECTOR_LEVEL="avx2")["vector level"] == capped
    assert facts_with(CMIX_VECTOR_LEVEL="baseline")["vector level"] == "baseline"
