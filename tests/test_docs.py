"""The code in the README, the manual and the examples runs."""

import contextlib
import io
import re
import runpy
import sys
import textwrap
import types
from decimal import Decimal
from pathlib import Path

import pytest

import cmix

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^( *)```python\b[^\n]*\n(.*?)^\1```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)")


def blocks(page):
    """The page's Python blocks, each with any output that follows it.

    They are padded so that a traceback gives the page's own line numbers.
    """
    text = page.read_text("utf-8")
    return [
        ("\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2]), match[3])
        for match in BLOCK.finditer(text)
    ]


def name(path):
    return path.relative_to(ROOT).as_posix()


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if blocks(page)]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Works in a temporary folder, and draws without a screen."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("Agg")
    yield
    pyplot.close("all")


def run_page(page):
    # As a user's script, a page is __main__: what it defines can then be pickled.
    script = types.ModuleType("__main__")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", script)
        for block, shown in blocks(page):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(block, str(page), "exec"), vars(script))
            if shown and printed.getvalue():
                assert alike(printed.getvalue(), shown), f"this prints:\n{printed.getvalue()}"


def alike(printed, shown):
    """The same words, and the same numbers but for rounding in their last digit."""
    ours, theirs = (NUMBER.split(text) for text in (printed, shown))
    if [part.split() for part in ours[::2]] != [part.split() for part in theirs[::2]]:
        return False
    numbers = [(Decimal(a), Decimal(b)) for a, b in zip(ours[1::2], theirs[1::2], strict=True)]
    return all(
        abs(a - b) <= Decimal(10) ** min(a.as_tuple().exponent, b.as_tuple().exponent)
        for a, b in numbers
    )


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_page_runs(page, scratch):
    for package in re.findall(
        r"^(?:import|from) (astropy|numba|polars)", page.read_text("utf-8"), re.M
    ):
        pytest.importorskip(package)
    run_page(page)


@pytest.mark.parametrize("example", EXAMPLES, ids=name)
def test_example_runs(example, scratch, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")


def test_a_broken_block_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nzero = 0\n```\n```py\nnot run\n```\n- item\n  ```python\n  1 / zero\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 9


def test_output_that_is_out_of_date_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint('mean', 1.27)\n```\n\n```text\nmean 1.25\n```\n")
    with pytest.raises(AssertionError, match=r"mean 1\.27"):
        run_page(page)


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(dir(cmix)) <= set(re.findall(r"cmix\.(\w+)", reference))
