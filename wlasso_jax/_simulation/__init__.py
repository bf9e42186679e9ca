"""Monte Carlo studies of the estimator."""
