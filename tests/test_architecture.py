"""The rules of docs/architecture.md that `lint-imports` cannot state."""

import ast
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import pytest

import svm_cvx as sc
from tests.helpers import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in (ROOT / "svm_cvx").rglob("*.py")}


def nodes(kind):
    return [(module, node) for module, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def imports():
    """By module, all that it imports of the package: at its top, in a function, or for type checking."""
    graph = {module: set() for module in TREES}
    for module, node in nodes(ast.Import):
        graph[module] |= {alias.name for alias in node.names}
    for module, node in nodes(ast.ImportFrom):
        assert node.level == 0
        for alias in node.names:
            graph[module].add(inner if (inner := f"{node.module}.{alias.name}") in TREES else node.module)
    return {module: imported & set(TREES) for module, imported in graph.items()}


def test_the_only_circle_of_imports_is_that_formulation_and_solution_name_each_other():
    graph = imports()
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()
    graph["svm_cvx.api.solution"].remove("svm_cvx.api.formulation")
    TopologicalSorter(graph).prepare()


def test_no_two_classes_have_one_name():
    counts = Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_the_checker_makes_a_verdict_or_sets_a_gap():
    """A stored report is read back as it was written, and a step of a run only records a gap."""
    found = set()
    for module, call in nodes(ast.Call):
        name = ast.unparse(call.func)
        changed = {keyword.arg for keyword in call.keywords} if name == "replace" else set()
        if name in ("Verdict", "ConicVerdict", "KKTReport") or changed & {
            "gap",
            "roundoff",
            "objectives_are_zero",
            "report",
            "ok",
        }:
            found.add(module.removeprefix("svm_cvx."))
    assert found == {
        "kkt.checker",
        "kkt.conic_checker",
        "kkt.premises",
        "kkt.stationarity",
        "base.run",
        "prediction.packed_reports",
    }


@pytest.mark.parametrize("kind", [sc.Formulation, sc.Solution])
def test_the_public_classes_show_their_documented_names_and_no_others(kind):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    table = reference.partition(f"| `{kind.__name__}` | |\n")[2].partition("\n\n")[0]
    first_column = " ".join(line.split(" | ")[0] for line in table.splitlines())
    formulation = sc.hard_margin_primal([[0], [2]], [0, 1])
    instance = formulation if kind is sc.Formulation else formulation.solve()
    assert {name for name in dir(instance) if not name.startswith("_")} == set(re.findall(r"`(\w+)", first_column))
    assert kind.__subclasses__() == []
