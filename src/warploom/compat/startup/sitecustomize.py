"""Python runs this at its start, in every process below `warploom run`: see `compat/children.py`.

It may be any version of Python, so the syntax here is that of all of them.
"""

import os
import sys

if os.environ.get("WARPLOOM_RUN_PYTHON") == str(sys.hexversion) + os.path.realpath(sys.prefix):
    __import__("_warploom_child")

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# Make way for the module that this one hides. If there is none, `site` expects the ImportError.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
