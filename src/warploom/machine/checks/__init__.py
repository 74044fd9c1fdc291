"""Finds races, overruns and uses of undefined values, and reports the rule that was broken."""
