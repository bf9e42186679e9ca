"""Run a task over a broadcast batch, in chunks that fit memory, eagerly or under a trace."""
