"""The mathematics: arrays in, arrays out. N is items, M is providers and K is classes."""
