"""Side-by-side timings of wlasso_jax and its peers. Run `python -m benchmarks --help`."""
