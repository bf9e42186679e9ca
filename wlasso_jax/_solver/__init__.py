"""The solver and its certificate, for a batch of B problems on one design.

Shapes: B problems, n rows, M columns, q covariates, L tuning values, of which a window of W is
solved at once on a working set of K columns.
"""
