"""The TMA unit."""


def acquire_tensor_map(): ...
