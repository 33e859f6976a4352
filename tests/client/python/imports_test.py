"""The package's modules import each other in one direction."""

import ast
import graphlib

from daemons import ROOT, python, run

PACKAGE = ROOT / "client" / "python" / "gemm_client"


def imported_by(path):
    """Wherever the statement stands: in a function or under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = ".".join(filter(None, ["gemm_client" if node.level else "", node.module]))
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def test_the_modules_form_no_cycle():
    modules = {path.stem: path for path in PACKAGE.glob("*.py*")}
    graph = {module: set() for module in modules}
    for module, path in modules.items():
        for name in imported_by(path):
            package, inside, *_ = f"{name}.".split(".")
            if package == "gemm_client":
                graph[module].add(inside if inside in modules else "__init__")
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises for a cycle.
    assert order.index("_native") < order.index("_stored") < order.index("_client")


def test_importing_it_loads_no_optional_library():
    source = """
        import sys, gemm_client
        print({"asyncio", "dask", "pandas", "pyarrow", "scipy", "torch"} & sys.modules.keys())
    """
    assert run(python(source)).stdout == "set()\n"
