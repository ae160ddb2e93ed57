"""Hosted contests: runs for remote entrants, served over HTTP."""
