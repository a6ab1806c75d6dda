"""The standard form, which is all that the back ends and the checker see of a problem. `form` states it."""
