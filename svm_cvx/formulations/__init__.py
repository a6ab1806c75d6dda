"""The textbook problems, one to a file. Each states its primal and dual, and its standard form."""
