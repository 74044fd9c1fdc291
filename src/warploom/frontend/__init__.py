"""Traces Python into the IR: numeric values, control flow, arguments, `jit` and `kernel`."""
