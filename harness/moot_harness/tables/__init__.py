"""The one reader for tables: CSV, TSV, JSON, JSONL, Parquet and xlsx, gzipped or not."""
