"""Models that run inside the harness, on transformers. Only `provider` can be imported without the extra."""
