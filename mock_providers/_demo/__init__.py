"""The demo: `experiment` computes, `display` prints, and `report` writes a page."""
