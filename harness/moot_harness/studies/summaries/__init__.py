"""Each study's frames as a title, the sections of its report, and its JSON document."""
