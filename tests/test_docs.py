"""The examples in the manual, and the notebooks, run."""

import inspect
import re

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient

import svm_cvx as sc
from svm_cvx import estimator, io, plots, testing

matplotlib.use("Agg")

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "problems" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "example"})
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = [name for module in (sc, sc.theory, estimator, io, plots, testing) for name in module.__all__]
    names += [name for name, _ in inspect.getmembers(sc.Solution) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_committed_with_pictures_and_still_run(path, monkeypatch):
    def pictures(notebook):
        return sum("image/png" in output.get("data", {}) for c in notebook.cells for output in c.get("outputs", []))

    monkeypatch.delenv("MPLBACKEND", raising=False)
    committed = pictures(nbformat.read(path, 4))
    assert pictures(NotebookClient(nbformat.read(path, 4), timeout=300).execute()) == committed > 0


@pytest.mark.parametrize("name", ["certificate.md", "testing.md", "verifier.md"])
def test_the_output_that_a_page_shows_is_what_it_prints(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, shown = re.search(
        r"```python\n(.*?)```\n\n```text\n(.*?)```", (ROOT / "docs" / name).read_text("utf-8"), re.S
    ).groups()
    exec(code, {"__name__": "example"})
    printed, shown = (re.sub(r"\d\.\de[-+]\d\d", "a residual", text) for text in (capsys.readouterr().out, shown))
    assert printed == shown
