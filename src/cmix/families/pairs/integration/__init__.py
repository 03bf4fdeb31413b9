"""Integrals over X of a source's density times a channel's likelihood.

`factors` holds the two kinds of function, and `modes` finds where each is largest. `tiles` groups
members and rows that can share panels, `integral` refines those, and `piece` is the law of X.
`products` applies all that to a pair.
"""
