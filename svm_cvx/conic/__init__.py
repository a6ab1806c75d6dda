"""Cone programs, the form in which a convex CVXPY model is solved and checked if it does not fit the standard form.

`program` has the problem and its dual bound, `cones` the geometry of each kind of cone, and `rescaling` a change of
units that helps a solver.
"""
