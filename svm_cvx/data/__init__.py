"""The user's data: its validation, and the reading of its rows in blocks."""
