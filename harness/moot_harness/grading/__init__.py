"""The one way to run a candidate: present items as cases, execute, count."""
