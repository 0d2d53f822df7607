"""The model: loading, adapters, sampling, log-probabilities and losses."""
