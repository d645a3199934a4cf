"""What every front end drives: fetch answers, learn from them, and decide."""
