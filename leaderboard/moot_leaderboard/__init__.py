"""The reader's side: metrics and statistics, the public log, ranking and the table."""
