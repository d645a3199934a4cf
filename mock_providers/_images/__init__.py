"""Experts on the user's own images: linear heads on a frozen pretrained encoder."""
