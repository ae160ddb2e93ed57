"""The records: the private ledger and artifact store, and the writing end of the public log."""
