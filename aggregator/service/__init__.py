"""`aggregator serve`: `server` runs the process, and `app` lists the routes."""
