"""Explaining a checked point: the rows to blame, common mistakes, and the numbers that its user left out.

Nothing here changes a verdict, so no certificate rests on this package.
"""
