"""The manual's examples run and print what the pages show, its links lead somewhere, and the notebooks run."""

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

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "problems" / "README.md", *DOCS]

# A Python block, and the text block that directly follows it, if any. That text block must be the code's output.
# To show output that varies from run to run, a page puts a sentence between the two blocks.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
FENCED_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\(([\w./-]*)(?:#([^)\s]*))?\)")  # the path, and the anchor


def page_id(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCED_BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings. A repeated heading gets -1, -2 and so on."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        without_links = re.sub(r"\]\([^)]*\)", "", heading)
        stem = re.sub(r"[^\w -]", "", without_links.strip().lower()).replace(" ", "-")
        anchor = stem
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        anchors.add(anchor)
    return anchors


def broken_links(page):
    """Return the page's links to a file that does not exist, or to a heading that the target page lacks."""
    broken = []
    for path, anchor in LOCAL_LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists():
            broken.append(path)
        elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
            broken.append(f"{path}#{anchor}")
    return broken


def without_residuals(output):
    """Hide numbers such as 2.3e-14, which are often rounding errors and so depend on the machine."""
    return re.sub(r"\d\.\de[-+]\d\d", "a residual", output)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_examples_run_and_print_what_the_page_shows(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(code, namespace)
        printed = capsys.readouterr().out
        if shown:
            assert without_residuals(printed) == without_residuals(shown)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=page_id)
def test_links_lead_to_files_and_headings_that_exist(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `tol`, and C\n## Twice\n## Twice\n```sh\n# comment\n```\n", "utf-8")
    good = ["#here", "other.md", "other.md#the-tol-and-c", "other.md#twice-1", "https://example.org/a.md#b"]
    bad = ["#twice", "missing.md", "other.md#here", "other.md#comment", "other.md#twice-2"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[a link]({link})" for link in good + bad), "utf-8")
    assert broken_links(page) == bad


def test_the_readme_lists_every_page_of_the_manual():
    contents = prose_of(README).partition("\n## Manual\n")[2]
    listed = {ROOT / path for path, _ in LOCAL_LINK.findall(contents)}
    assert [page.name for page in DOCS if page not in listed] == []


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
