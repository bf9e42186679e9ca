"""Choosing variables and tuning values: what users do with many fits."""
