"""The solvers, called back ends. Each proposes points, and leaves it to the checker to judge them."""
