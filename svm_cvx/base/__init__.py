"""What every layer needs: errors, array types, round-off, memory limits, threads, tables."""
