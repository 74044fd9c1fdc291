"""Saved functions as object files, which C links and Python loads.

No C is generated but the header. Every object has the same interpreter, whose source is in `c/`,
and an archive that holds the function's launch plan as bytecode for it.
"""
