"""The kernels that warploom ships, written only with what its users have."""
