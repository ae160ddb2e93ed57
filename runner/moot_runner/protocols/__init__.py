"""Protocols as data: the file format, the built-in files, and the one interpreter that runs them."""
