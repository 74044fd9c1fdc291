"""Global and shared memory, and the loads, stores and atomics on them."""
