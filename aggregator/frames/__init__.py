"""`combine_table`: data frames in, and data frames out."""
