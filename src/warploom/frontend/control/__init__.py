"""Python's control flow on run-time values: rewriting it, tracing it, and merging its paths."""
