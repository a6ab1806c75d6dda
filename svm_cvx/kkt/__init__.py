"""Judging an answer from the raw data. Nothing here imports a back end."""
