"""Analyses of results: cross-checks, comparisons, sensitivities, support sets, leave-one-out and audits of models."""
