"""Coordinate methods that work on the dual, apart from L1: `smo` and `bcd`."""
