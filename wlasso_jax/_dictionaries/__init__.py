"""The paper's dictionaries: sets of M functions, whose values are the columns."""
