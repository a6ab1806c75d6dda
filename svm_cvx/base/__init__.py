"""Utilities that every layer needs: errors, array types, rounding-error bounds, memory limits, threads and tables."""
