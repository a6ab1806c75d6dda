"""The public classes and functions. They check arguments and wrap results; the work is done below them."""
