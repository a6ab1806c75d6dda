"""The validated problem: sample, rows, kernels, loss and constraints."""
