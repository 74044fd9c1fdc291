"""Analyses and rewrites of a traced function that need to know its instructions."""
