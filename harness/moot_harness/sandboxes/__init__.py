"""Sandboxes: start a process from a spec, talk to it, kill its tree."""
