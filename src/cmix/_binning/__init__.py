"""Many distinct rows, treated through polynomials on the cells of a mesh.

A sum over rows of a smooth function equals a weighted sum over a few nodes in each cell, and a
smooth rule follows from its values there. Each use checks its own error, and rows in cells that
fail are treated exactly.
"""
