"""The textbook problems, one to a file. Each states its primal, its dual, and its parts of the standard form."""
