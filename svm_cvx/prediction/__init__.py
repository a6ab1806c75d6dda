"""Trained models: what prediction needs of a fit, and the versioned record in which that is stored."""
