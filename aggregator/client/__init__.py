"""One provider's connection: batches, lanes, retries, limits and the breaker."""
