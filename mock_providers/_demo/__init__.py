"""The demo: `experiment` computes, and `display` prints."""
