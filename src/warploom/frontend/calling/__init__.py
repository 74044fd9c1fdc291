"""What `jit`, `kernel` and `compile` are made of: arguments, options and the cache of calls."""
