"""Hostile random problems, with every certificate judged again."""
