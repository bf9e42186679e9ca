"""The benchmarks for a machine with a GPU."""
