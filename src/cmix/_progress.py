"""A progress bar, for studies and for calls on many slices."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from cmix._optional import require


@contextmanager
def progress_bar(
    wanted: bool | None, done: int, total: int, unit: str
) -> Iterator[Callable[[int], object]]:
    """Yields what advances it. With None it shows if tqdm is there and someone is watching."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if wanted or (wanted is None and watched and find_spec("tqdm")):
        tqdm = require("tqdm.auto", "plot").tqdm
        with tqdm(total=total, initial=done, unit=unit, delay=0 if wanted else 0.5) as bar:
            yield bar.update
    else:
        yield lambda count: None
