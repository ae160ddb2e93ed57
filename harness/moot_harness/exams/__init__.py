"""Making an exam from a table, an oracle or a generator, and amending it."""

PUBLIC_SHARE = 0.3
TASK_CAUSES = ("ambiguous-spec", "broken-test", "wrong-reference", "other")
