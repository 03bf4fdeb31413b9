"""Fills the gallery from the scripts in examples/, so that it cannot fall behind them."""

import ast
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def gallery_entry(script):
    """An example's docstring as heading and text, followed by the rest of its source."""
    source = script.read_text("utf-8")
    module = ast.parse(source)
    title, _, text = ast.get_docstring(module).partition("\n\n")
    code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
    heading, _, usage = " ".join(title.split()).rstrip(".").partition(": python ")
    command = f"python {usage or f'examples/{script.name}'}"
    return f"## {heading}\n\n{text}\n\n`{command}`\n\n```python\n{code}\n```\n"


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "gallery.md":
        return markdown
    return "\n".join([markdown, *map(gallery_entry, sorted(EXAMPLES.glob("*.py")))])
