"""From a problem to a checked solution, and the tools built on that."""
