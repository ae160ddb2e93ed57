"""The operator's side: exams, runs, the ledger, sandboxes and grading."""
