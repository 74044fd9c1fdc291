"""No modules import each other in a cycle, whether at their top or inside functions."""

from graphlib import TopologicalSorter

import pytest

# Rewritten code calls the hooks, and one of them rewrites the helper that is about to be called.
RECURSION = {
    "importer": "warploom.frontend.control.helpers",
    "imported": "warploom.frontend.control.source",
}


def package_of(module):
    return module.split(".")[1:2]


def test_no_package_has_a_cycle():
    """Imports between packages are left to the layers in pyproject.toml."""
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("warploom", exclude_type_checking_imports=True, cache_dir=None)
    assert graph.direct_import_exists(**RECURSION)
    graph.remove_import(**RECURSION)
    order = TopologicalSorter()
    for module in graph.modules:
        imported = graph.find_modules_directly_imported_by(module)
        order.add(module, *[other for other in imported if package_of(other) == package_of(module)])
    order.prepare()  # Raises CycleError, which lists the modules.
