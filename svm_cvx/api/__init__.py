"""The public classes and functions. They validate arguments and wrap results; the other packages do the work."""
