"""Studies: does debate help this judge, and does this judge favour its own family? They publish no row."""
