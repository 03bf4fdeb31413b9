"""Steps 1 and 4: from users' arrays to checked readings and summaries, and back."""
