"""A user's own CVXPY problem as a formulation, as `from_cvxpy` and `subject_to` make it.

Such a *model* is solved by one of two routes:

- The *native route*: `cvxpy_reader` turns it into the standard form, for the package's own solvers and checker.
- The *conic route*: CVXPY turns it into a cone program, for a conic solver and `kkt.conic_checker`.

A *builder* is one of the functions that make a textbook problem, such as `soft_margin`. A model that is written on the
variables of a builder's problem can name that problem as its `like`.

The modules are:

- `model`: the model as a `Reduction`. `fixed_model` chooses its route at given values of its parameters.
- `solver_copy`, `as_cones`: the conversion to a cone program.
- `values`, `route_values`: a checked solution in the model's own variables.
- `data_term`: the search for the expressions that score the training rows, which tells which variables are w and b.
  `task` uses it to tell a classifier from a regression, `training_rows` to recover X and y, and `given` to complete a
  given w and b.
- `score`, `like`: the prediction of new rows, by the user's score function or as in the builder's problem.
- `subject_to`: constraints that are added to a formulation.
- `description`, `typesetting`: the model as a table and in LaTeX.
"""
