"""The four textbook problems, declared in CVXPY."""
