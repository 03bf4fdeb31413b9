"""Steps 2 and 3 for a family: which engine weighs its members, and what speeds that up."""
