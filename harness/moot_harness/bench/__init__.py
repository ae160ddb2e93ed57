"""A benchmark on disk: its folders, its settings and its two splits."""
