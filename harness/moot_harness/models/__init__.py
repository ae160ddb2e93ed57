"""Model access: the one gateway, and the providers behind it."""
