"""The parts that the shipped kernels share. None of them knows an architecture's config."""
