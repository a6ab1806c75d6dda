"""The user's own CVXPY problem, as a formulation.

    problem → script → expressions → reading → primal or dual → standard form
                 └── CVXPY's own values, which `confirmation` holds the reduction to

`trees` walks CVXPY's expressions. `affine`, `curves` and `functions` are the algebra that the reading needs, and
`tangents` bounds what it leaves over.
"""
