"""Functions that were compiled ahead of time, and saved by `export_to_c`."""

from .loading import LoadedFunction, Module, find_runtime_libraries, load_module

__all__ = ["LoadedFunction", "Module", "find_runtime_libraries", "load_module"]
