"""`compare`, and the code that gives names to its formulations and back ends."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from svm_cvx.analysis.comparison import Comparison, trials_of
from svm_cvx.analysis.trials import Competitor
from svm_cvx.api.formulation import Choice, Formulation, backend_of, reduction_of, warm_start_of
from svm_cvx.backends.registry import available_backends, name_of
from svm_cvx.base.errors import InputError
from svm_cvx.base.warning import warn
from svm_cvx.data import validation
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.solving.options import new_run
from svm_cvx.solving.warm_start import WarmStart, warn_if_unused

Backends = Choice | Iterable[Choice] | Mapping[str, Choice | tuple[Choice, Mapping[str, Any]]]


def compare(
    formulations: Formulation | Iterable[Formulation] | Mapping[str, Formulation],
    backends: Backends | None = None,
    *,
    raw: bool = True,
    repeats: int = 1,
    **solve_options: Any,
) -> Comparison:
    """Solve each formulation with each back end, and time how long each takes to reach the same certified gap.

    Solvers measure their accuracy in different ways, so equal settings would give them unequal tasks. Each back end is
    therefore run from scratch at its own accuracies 0.1, 0.01, …, 1e-13, and its row shows the first run that the
    checker certifies to `tol`. A back end that fails gets a row too, and raises nothing.

    Parameters
    ----------
    formulations : Formulation, or a list or dict of them
        The problems. The keys of a dictionary are their names in the table.
    backends : str or callable, or a list or dict of them, optional
        The solvers, as in `Formulation.solve`; by default all of `available_backends`. The keys of a dictionary are
        their names, and a value may be a pair of a back end and its own `solver_options`. Your own function is run at
        each accuracy if it has a parameter `accuracy`, and otherwise once.
    raw : bool, default=True
        If False, each back end is assisted as in an ordinary solve, and is not run at several accuracies.
    repeats : int, default=1
        How often the certified run is made. A row has the times of the median run.
    **solve_options
        `tol`, `time_limit`, `warm_start`, `progress` and `solver_options`, as in `Formulation.solve`. The time limit
        applies to each run separately.

    Returns
    -------
    Comparison
        It prints as a table. `rows` has a `Trial` for each formulation and back end, and `to_pandas()` gives them as a
        DataFrame. `svm_cvx.plots` draws it.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.soft_margin_primal([[0], [1], [3], [4]], [-1, -1, 1, 1])
    >>> comparison = sc.compare(form, ["newton", "clarabel"], tol=1e-6)
    >>> [(row.backend, row.status) for row in comparison.rows]
    [('newton', 'optimal'), ('clarabel', 'optimal')]
    """
    if solve_options.get("strict"):
        warn("compare gives a row for every outcome, so strict has no effect.")
    options = {name: value for name, value in solve_options.items() if name not in ("strict", "warm_start")}
    options["raw"] = raw
    warm_start = warm_start_of(solve_options.get("warm_start"))
    repeats = validation.whole_number(repeats, "repeats", at_least=1)
    named = _named(formulations)
    competitors = _competitors(backends, options, warm_start, list(named.values()))
    if not (named and competitors and all(isinstance(form, Formulation) for form in named.values())):
        raise InputError("compare takes at least one Formulation and one back end.")
    problems = {name: reduction_of(form) for name, form in named.items()}
    by_backend = [trials_of(competitor, problems, repeats) for competitor in competitors]
    by_formulation = zip(*by_backend, strict=True)
    return Comparison(tuple(chain(*by_formulation)), raw, options.get("tol", DEFAULT_TOL), repeats)


def _named(formulations: Any) -> dict[str, Formulation]:
    if isinstance(formulations, Mapping):
        return _numbered((str(name), form) for name, form in formulations.items())
    listed = formulations if isinstance(formulations, Iterable) else [formulations]
    return _numbered((getattr(form, "name", ""), form) for form in listed)


def _competitors(
    backends: Any, options: dict[str, Any], warm_start: WarmStart, formulations: list[Formulation]
) -> list[Competitor]:
    if isinstance(backends, str) or callable(backends):
        backends = [backends]
    if isinstance(backends, Mapping):
        named = _numbered((str(name), entry) for name, entry in backends.items())
    else:
        choices = available_backends() if backends is None else backends
        named = _numbered((name_of(backend_of(choice)), choice) for choice in choices)
    # `new_run` validates the options. A bad one must raise here, or it would be shown as a failure of each back end.
    new_run(**{name: value for name, value in options.items() if name != "progress"})
    competitors = []
    for name, entry in named.items():
        choice, own_options = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        backend = backend_of(choice, formulations)
        warn_if_unused(warm_start, backend)
        new_run(raw=options["raw"], solver_options=own_options)
        solver_options = {**(options.get("solver_options") or {}), **(own_options or {})}
        competitors.append(Competitor(name, backend, options | {"solver_options": solver_options}, warm_start))
    return competitors


def _numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dictionary. A repeated name gets a number, so that tables and plots can tell them apart."""
    seen = Counter[str]()
    named = {}
    for name, value in pairs:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = value
    return named
