"""`help()` is enough: every public name has a complete docstring, and every example in the package runs."""

import doctest
import inspect
import re
from enum import Enum
from functools import cached_property
from importlib import import_module

import matplotlib
import pytest

import svm_cvx as sc
from svm_cvx import estimator, io, plots, testing
from tests.helpers import ROOT

matplotlib.use("Agg")

from matplotlib import pyplot

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in sorted((ROOT / "svm_cvx").rglob("*.py"))
}
PUBLIC_MODULES = (sc, sc.theory, estimator, io, plots, testing)
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in PUBLIC_MODULES for name in module.__all__}
# doctest finds a class only in its `__module__`, which may be the public module. The line above has loaded those names.
SEARCHED_MODULES = {*PUBLIC_MODULES, *(import_module(name) for name, source in SOURCES.items() if ">>> " in source)}
DOCTESTS = {
    found.name: found for module in SEARCHED_MODULES for found in doctest.DocTestFinder().find(module) if found.examples
}
MEMBERS = {
    f"{kind.__name__}.{name}": member
    for kind in (sc.Formulation, sc.Solution)
    for name, member in vars(kind).items()
    if not name.startswith("_")
}
FUNCTIONS = {name: each for name, each in (PUBLIC | MEMBERS).items() if inspect.isroutine(each) and callable(each)}
PROPERTIES = {name: each for name, each in MEMBERS.items() if isinstance(each, property | cached_property)}
CLASSES = {name: each for name, each in PUBLIC.items() if inspect.isclass(each)}
# Users get these from a function and never construct them, so their attributes matter and their parameters do not.
RESULT_CLASSES = (sc.Formulation, sc.Solution, sc.KKTReport, sc.theory.Bound, testing.Problem)


def sections_of(documented):
    """Return the text of each section of a NumPy-style docstring by its heading. The summary is under ""."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(documented.__doc__ or ""), flags=re.MULTILINE)
    return {"": summary} | dict(zip(parts[::2], parts[1::2], strict=True))


def names_in(section):
    """Return the names that a section describes. An entry is a line `name : type`, or `name, other : type`."""
    entries = [line.partition(":")[0] for line in section.splitlines() if line and not line.startswith(" ")]
    return {name for entry in entries for name in re.findall(r"\w+", entry)}


def faults_in_parameters(documented):
    signature = inspect.signature(documented).parameters
    described = names_in(sections_of(documented).get("Parameters", ""))
    faults = [f"does not describe {name}" for name in signature if name not in described and name != "self"]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.values()):
        faults += [f"describes {name}, which is no parameter" for name in sorted(described) if name not in signature]
    return faults


def faults_in_summary_and_example(documented):
    sections = sections_of(documented)
    faults = []
    if not sections[""].strip():
        faults.append("has no summary")
    if ">>> " not in sections.get("Examples", ""):
        faults.append("has no example")
    return faults


@pytest.mark.parametrize("name", sorted(DOCTESTS))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(DOCTESTS[name])
    finally:
        pyplot.close("all")
    assert result.failed == 0


def test_no_example_is_overlooked():
    written = {line for source in SOURCES.values() for line in re.findall(r"^ *>>> (.*)", source, re.MULTILINE)}
    found = {line for each in DOCTESTS.values() for line in re.findall(r"^ *>>> (.*)", each.docstring, re.MULTILINE)}
    assert {line for line in written - found if "\\" not in line} == set()  # an escape reads differently in the source


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_parameters_a_result_and_an_example(name):
    function = FUNCTIONS[name]
    faults = faults_in_summary_and_example(function) + faults_in_parameters(function)
    returns_nothing = inspect.signature(function).return_annotation in (None, "None")
    if not (returns_nothing or sections_of(function).get("Returns", "").strip()):
        faults.append("does not say what it returns")
    assert faults == []


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_parameters_or_attributes_and_an_example(name):
    kind = CLASSES[name]
    if issubclass(kind, Exception | Enum):
        assert sections_of(kind)[""].strip()
        return
    faults = faults_in_summary_and_example(kind)
    if kind not in RESULT_CLASSES:
        faults += faults_in_parameters(kind)
    elif not names_in(sections_of(kind).get("Attributes", "")):
        faults.append("does not describe its attributes")
    assert faults == []


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_has_a_docstring_and_is_listed_by_its_class(name):
    kind, attribute = name.split(".")
    assert PROPERTIES[name].__doc__
    assert attribute in names_in(sections_of(getattr(sc, kind))["Attributes"])
