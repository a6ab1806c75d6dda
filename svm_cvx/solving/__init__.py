"""From a problem to a checked point: the searches, warm starts, batches, and the judging of given numbers."""
