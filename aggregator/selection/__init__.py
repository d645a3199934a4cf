"""Which providers to use, or to ask next."""
