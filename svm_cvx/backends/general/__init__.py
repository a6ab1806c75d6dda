"""Back ends from outside this package: CVXPY's general solvers, and users' own functions."""
