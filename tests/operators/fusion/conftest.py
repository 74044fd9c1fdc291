"""Fixtures for the tests of epilogues."""

from epilogue_kernels import run

__all__ = ["run"]
