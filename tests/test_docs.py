"""The code in the README, the manual and the examples runs."""

import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import pytest

import cmix

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The page's Python blocks, padded so that a traceback gives the page's own line numbers."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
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
        for block in blocks(page):
            exec(compile(block, str(page), "exec"), vars(script))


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


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(dir(cmix)) <= set(re.findall(r"cmix\.(\w+)", reference))
