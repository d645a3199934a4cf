"""`aggregator compare`: try new or changed providers on the rows that have been reviewed."""
