"""Runs, from the first request to the published row."""
