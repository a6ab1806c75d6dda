"""From a problem as its user poses it to the standard form, and back. Nothing here knows a solver."""
