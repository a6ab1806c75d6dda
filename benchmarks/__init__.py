"""Measurements of speed, memory and robustness. `python -m benchmarks --help` lists them."""
