"""Formats of the hardware that the compiler, the runtime and the simulator all need."""
