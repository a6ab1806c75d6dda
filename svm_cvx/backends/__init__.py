"""The solvers. Each proposes points; none judges its own."""
