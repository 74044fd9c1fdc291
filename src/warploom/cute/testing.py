"""`cute.testing` is `warploom.testing`, which is built on `cute`."""

import sys
from importlib import import_module

sys.modules[__name__] = import_module("warploom.testing")
