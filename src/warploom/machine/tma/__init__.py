"""Asynchronous copies: the TMA unit, its tensor maps, and `cp.async`."""
