"""Deciding whether a point is optimal, and proving that a problem has no solution. Nothing here trusts a solver.

Start with `checker`, which bounds the duality gap of a point of the standard form. It uses these modules in turn:

- `feasibility` and `domain` make the multipliers feasible, so that the dual objective is a lower bound.
- `measure` reads the data, and returns margins and norms with their rounding errors.
- `stationarity` gives the penalty's term of the gap, and `residuals` adds up the rows' terms.
- `report`, `wording` and `condition_table` present the result. `premises` and `evaluation` add further conditions.

`conic_checker` and `conic_repair` do the same job for a cone program. `witness`, `contradiction` and `cancellation`
prove that a problem is infeasible.
"""
