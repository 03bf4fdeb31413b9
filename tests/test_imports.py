"""Imports run one way, and `import cmix` stays light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import cmix

ROOT = Path(cmix.__file__).parent

# No module may reach one in a later layer, even by way of modules that are not listed.
LAYERS = [
    {"_core", "_plan"},
    {"domains"},
    {"_data"},
    {"special", "backend"},
    {"_priors", "pieces"},
    {"_binning", "_inference"},
    {"sources", "channels"},
    {"families"},
    {"_decision"},
    {"_information"},
    {"_mixture"},
    {"_filtering"},
    {"diagnostics"},
    {"_fit"},
    {"regret", "codes"},
    {"paper", "plot", "sklearn", "datasets"},
]


def imported_names(path):
    package = ["cmix", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (
                base + f"{node.module or ''} {a.name}".replace(".", " ").split() for a in node.names
            )


def import_graph():
    """For each module or package directly under cmix, the others that it imports."""
    parts = {
        path: path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")
    }
    graph = {part: set() for part in parts.values() if part != "__init__"}
    for path, part in parts.items():
        names = {name[1] for name in imported_names(path) if name[0] == "cmix" and name[1:]}
        graph.get(part, set()).update(names & graph.keys() - {part})
    return graph


def test_imports_run_one_way():
    graph = import_graph()
    assert "families" in graph["_fit"]
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    reached = {}
    for part in graphlib.TopologicalSorter(graph).static_order():  # raises on a cycle
        reached[part] = graph[part].union(*(reached[other] for other in graph[part]))
    upward = [
        (part, other)
        for part in depth.keys() & graph.keys()
        for other in reached[part]
        if depth.get(other, 0) > depth[part]
    ]
    assert upward == []


def test_importing_cmix_and_denoising_counts_load_only_numpy():
    code = (
        "import sys, numpy; before = set(sys.modules); import cmix; "
        "cmix.denoise([1, 5], cmix.PoissonBackground(cmix.Multiples(1), 2), 'absolute'); "
        "specs = (sys.modules[name].__spec__ for name in set(sys.modules) - before); "
        "print(*(spec.name for spec in specs if spec))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names <= {
        "cmix",
        "numpy",
    }
    assert "cmix._fit.calls" in loaded
    assert not {f"cmix.{name}" for name in LAYERS[-1] | LAYERS[-2]} & set(loaded)


def test_importing_cmix_leaves_numpys_slow_submodules_alone():
    code = (
        "import sys, numpy; old = {*sys.modules}; import cmix; cmix.denoise, cmix.NormalMeans; "
        "print(*sys.modules.keys() - old)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cmix" in loaded and not {"numpy.random", "numpy.ma", "numpy.polynomial"} & {*loaded}


def test_a_program_loads_only_the_parts_that_it_uses():
    code = "import sys, cmix; print(*sys.modules); cmix.GammaPoisson; print(*sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    before, after = (set(line.split()) for line in lines)
    assert not {"cmix._fit.calls", "cmix.families"} & before
    assert "cmix.families.gamma_poisson" in after and "cmix.families.levels" not in after


def test_threads_may_ask_for_different_names_at_once():
    code = (
        "import sys, cmix; from concurrent.futures import ThreadPoolExecutor as Pool; "
        "sys.setswitchinterval(1e-5); "
        "print(len(list(Pool(24).map(lambda name: getattr(cmix, name), cmix.__all__))))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) == len(cmix.__all__)


def test_type_checkers_see_each_name_where_it_loads_from():
    declared = {name[-1]: ".".join(name[1:-1]) for name in imported_names(ROOT / "__init__.py")}
    assert cmix._HOMES.items() <= declared.items()


def test_public_names_exist():
    assert all(hasattr(cmix, name) for name in cmix.__all__)
    assert set(cmix.__all__) <= set(dir(cmix))
    assert not hasattr(cmix, "no_such_name")
