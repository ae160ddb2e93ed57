"""AI agents as entrants: how each scaffold is launched, and what the agent is told."""
