"""Opening batches, publishing their rows, and what an amended exam means for them."""
