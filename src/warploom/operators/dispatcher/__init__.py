"""Chooses, compiles and launches the kernel of a call, whatever its operation."""

from .calling import run as run
from .choosing import chosen_by as chosen_by
from .family import KernelOperator as KernelOperator
from .generic import dispatch as dispatch
