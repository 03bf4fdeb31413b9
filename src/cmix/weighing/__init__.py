"""Step 2: from a likelihood and priors to finitely many members with weights."""
