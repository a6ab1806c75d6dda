"""`compare`, and the many ways to name its formulations and back ends."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from svm_cvx.analysis.comparison import Comparison, trials_of
from svm_cvx.analysis.trials import Entrant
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
    """Solve each formulation with each back end, and time what it takes to reach `tol`.

    Raw, a back end is run afresh at its own accuracies 0.1, 0.01, …, and its row is the first run that is certified.
    That run's times are medians of `repeats`. `time_limit` holds for each run. Dictionaries give the formulations or
    back ends their names; there a back end may also be a pair, with its own `solver_options`.
    """
    if solve_options.get("strict"):
        warn("compare gives a row for every outcome, so strict has no effect.")
    options = {name: value for name, value in solve_options.items() if name not in ("strict", "warm_start")}
    options["raw"] = raw
    warm_start = warm_start_of(solve_options.get("warm_start"))
    repeats = validation.whole_number(repeats, "repeats", at_least=1)
    named = _named(formulations)
    entrants = _entrants(backends, options, warm_start, list(named.values()))
    if not (named and entrants and all(isinstance(form, Formulation) for form in named.values())):
        raise InputError("compare takes at least one Formulation and one back end.")
    problems = {name: reduction_of(form) for name, form in named.items()}
    columns = [trials_of(entrant, problems, repeats) for entrant in entrants]
    return Comparison(tuple(chain(*zip(*columns, strict=True))), raw, options.get("tol", DEFAULT_TOL), repeats)


def _named(formulations: Any) -> dict[str, Formulation]:
    if isinstance(formulations, Mapping):
        return _numbered((str(name), form) for name, form in formulations.items())
    listed = formulations if isinstance(formulations, Iterable) else [formulations]
    return _numbered((getattr(form, "name", ""), form) for form in listed)


def _entrants(
    backends: Any, options: dict[str, Any], warm_start: WarmStart, formulations: list[Formulation]
) -> list[Entrant]:
    if isinstance(backends, str) or callable(backends):
        backends = [backends]
    if isinstance(backends, Mapping):
        named = _numbered((str(name), entry) for name, entry in backends.items())
    else:
        named = _numbered((name_of(backend_of(c)), c) for c in (available_backends() if backends is None else backends))
    # Bad names and options are the user's mistake, and no back end's failure.
    new_run(**{name: value for name, value in options.items() if name != "progress"})
    entrants = []
    for name, entry in named.items():
        choice, own = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        backend = backend_of(choice, formulations)
        warn_if_unused(warm_start, backend)
        new_run(raw=options["raw"], solver_options=own)
        solver_options = {**(options.get("solver_options") or {}), **(own or {})}
        entrants.append(Entrant(name, backend, options | {"solver_options": solver_options}, warm_start))
    return entrants


def _numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes again gets a number, so that tables and plots can tell its rows apart."""
    seen, named = Counter[str](), {}
    for name, value in pairs:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = value
    return named
