"""Step 3: X's law averaged over the members, and the estimate that a loss takes from it."""
