"""From answers, true labels and settings to decisions, and to the figures that describe them."""
