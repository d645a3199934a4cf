"""Files that the library keeps. Each has a format version, and none holds an item or a pickle."""
