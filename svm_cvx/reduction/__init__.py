"""Reducing a problem, as its user poses it, to the standard form, and converting the solution back.

`protocol` states what a reduction offers, and `textbook` implements that for the builders' problems. Nothing here
knows a solver.
"""
