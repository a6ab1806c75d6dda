"""Deciding whether a point is optimal, and proving that a problem has no solution. It trusts no solver."""
