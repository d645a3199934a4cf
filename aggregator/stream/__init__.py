"""Learn from one item at a time, in memory that doesn't grow."""
