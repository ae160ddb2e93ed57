"""`harness demo`: a generated exam, and real entrants that each show one rule."""
