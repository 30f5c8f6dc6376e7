"""Checks of the checks: every variant under Oclgrind, and planted bugs that the harness must catch."""
