"""Tables of answers that were gathered elsewhere: data frames, or the cells of a file."""
