"""The reader, which recognises an SVM in a user's CVXPY problem and translates it to the standard form.

Any equivalent spelling is recognised, because the reader looks at coefficients and not at syntax. For example,

    Minimize(sum_squares(w) / 2 + C * sum(xi)),  [multiply(y, X @ w + b) >= 1 - xi,  xi >= 0]
    Minimize(sum_squares(w) / 2 + C * sum(pos(1 - multiply(y, X @ w + b))))

both become the standard form with the hinge loss, the penalty ½‖w‖², and a term with sign yᵢ and target 1 for each row
of X.

Words that the whole package uses:

- *z* is one vector of all unknowns: the entries of the variables, followed by the values of the nonlinear atoms. A
  *column* is an index into z.
- A constraint's *excess* is the expression that must be ≤ 0, or = 0. That of `a <= b` is a − b.
- An *entry* is an index into the scalar constraints of the CVXPY problem, concatenated in their order.
- The *cost* is the expression that is minimised: the objective, or its negative if the user maximises. A `Cost` is one
  nonlinear summand of it.

`own_models.fixed_model` runs these steps:

1. Fix the parameters, and refuse a problem that is not convex (`fixed_problem`, `explicit`). This gives a
   `FixedProblem`.
2. Turn each expression into coefficients (`affine_reader`, `expressions`). Every nonlinear atom becomes a `Node` with
   columns of its own (`nodes`), so that the objective and the constraints are `Affine` in z (`affine`).
3. Recognise the atoms that are piecewise quadratic functions, or powers of hinges, of one affine argument (`functions`,
   `curves`). This gives a `ParsedProblem` (`parsed_problem`).
4. Eliminate the auxiliary variables: those that an equality defines (`definitions`), and the slacks (`slacks`).
   `reading` runs steps 2 to 4. Its `Reading` can recover these variables and their constraints' multipliers.
5. Separate the penalty from the losses (`penalties`). This gives a `Split`.
6. Build the standard form, from a dual (`dual`, `dual_constraints`), a primal whose penalty has a full matrix, as with
   a kernel (`matrix_penalty`), or any other primal (`as_primal`, `pieces`, `primal`). This gives a `Translation`
   (`translation`): the `StandardForm`, and the maps between its points and z.
7. Compare the translation with CVXPY's own values at random test points, and later at the answer (`confirmation`).

Any step after the first may raise `Unreadable`, and the problem then goes to a conic solver.

`as_written` hands the user's problem to a solver when `raw=True`. `trees` has the utilities for CVXPY's expressions.
"""
