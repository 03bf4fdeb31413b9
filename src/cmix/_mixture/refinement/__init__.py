"""Fitting a posterior's nodes to a question: more where it needs them, fewer where it does not."""
