"""`--learn-from`: what a job inherits from earlier files, and hands on to later ones."""
