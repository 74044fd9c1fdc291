"""The import hook by which `cutlass.X.Y` is `warploom.X.Y`: the same module, under both names."""

from __future__ import annotations

import dis
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pkgutil import resolve_name
from types import CodeType, FrameType, ModuleType
from typing import Any

from .refused import REFUSED, refusal, refuse_methods
from .spellings import RENAMED, SOURCES, is_spelling

_ALIAS, _PACKAGE = "cutlass", "warploom"
_IMPORT_FROM = dis.opmap["IMPORT_FROM"]
_ABSENT = object()
_own_version: list[str] = []  # warploom's, once the alias has taken `__version__` over.


def install() -> None:
    """Make `import cutlass` mean warploom in this process, from now on."""
    present = sys.modules.get(_ALIAS)
    if present is not None and present.__name__ != _PACKAGE:
        raise RuntimeError(
            f"another `cutlass` has been imported already ({present!r}); "
            "call warploom.compat.install() before that"
        )
    if _finder not in sys.meta_path:
        from . import members, protocols, transposed_arguments

        members.install()
        protocols.install()
        transposed_arguments.install()
        _module("")
        _own_version.append(vars(sys.modules[_PACKAGE]).pop("__version__"))
        sys.meta_path.insert(0, _finder)
        for name in ("cute", "pipeline", "testing", "utils"):  # With all the modules inside them.
            _module(name)
        for name, module in list(sys.modules.items()):
            package, _, rest = name.partition(".")
            if package == _PACKAGE and (_is_public(module) or is_spelling(rest)):
                _module(rest)


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != _ALIAS:
            return None
        if (module := _module(rest)) is None:
            raise ModuleNotFoundError(_lacks(rest), name=name)
        return ModuleSpec(name, self, is_package=hasattr(module, "__path__"))

    def get_code(self, name: str) -> CodeType | None:
        """Serve `python -m`."""
        spec: Any = sys.modules[_join(_PACKAGE, name.partition(".")[2])].__spec__
        code: CodeType | None = spec.loader.get_code(spec.name)
        return code

    def exec_module(self, module: ModuleType) -> None:
        # What an import gives is whatever is left here, so the placeholder is never seen.
        sys.modules[module.__name__] = _module(module.__name__.partition(".")[2]) or module


_finder = _Finder()


def _join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _lacks(name: str) -> str:
    return f"warploom, which stands in for cutlass here, has no `{_join(_ALIAS, name)}`"


def _is_public(module: ModuleType) -> bool:
    return "__all__" in vars(module) and not module.__name__.startswith(__package__)


@cache
def _module(name: str) -> ModuleType | None:
    """Return the module that `cutlass.<name>` is, if there is one."""
    if _exists(name):
        module = import_module(_join(_PACKAGE, name))
    elif is_spelling(name):
        module = ModuleType(_join(__package__, _ALIAS, name))
        sys.modules[module.__name__] = module
        module.__path__ = []
    else:
        return None
    refuse_methods(name, module)
    # Submodules that came with it are found as its attributes, without this hook.
    for loaded in [x for x in sys.modules if x.startswith(f"{module.__name__}.")]:
        if is_spelling(inner := loaded.partition(".")[2]):
            _module(inner)
    namespace = vars(module)
    if not isinstance(namespace.get("__getattr__"), _Fallback):  # It may have a second name.
        namespace["__getattr__"] = _Fallback(name, module)
    return module


def _exists(name: str) -> bool:
    try:
        return find_spec(_join(_PACKAGE, name)) is not None
    except ModuleNotFoundError:  # Its parent is missing, or is no package.
        return False


class _Fallback:
    """A module's `__getattr__`: its submodules, then its legacy names, and then a clear error."""

    def __init__(self, name: str, module: ModuleType) -> None:
        self._name, self._module = name, module
        self._own = vars(module).get("__getattr__")  # For names that it loads on demand.

    def __call__(self, attribute: str) -> Any:
        if (self._name, attribute) == ("", "__version__"):
            from .versions import cutlass_version

            return cutlass_version(_own_version[0])
        found = _ABSENT if attribute.startswith("__") else self._find(attribute)
        if found is not _ABSENT:
            return found
        message = _lacks(_join(self._name, attribute))
        if _is_importing(sys._getframe(1)):  # Python would put its own words in place of ours.
            raise ImportError(message, name=_join(_ALIAS, self._name))
        raise AttributeError(message, name=attribute, obj=self._module)

    def _find(self, attribute: str) -> Any:
        name = _join(self._name, attribute)
        if name in REFUSED:
            return refusal(name)
        if name in RENAMED:
            return resolve_name(_join(_ALIAS, RENAMED[name]))
        if submodule := _module(name):
            return submodule
        is_declared = attribute in vars(self._module).get("__all__", ()) or name in RENAMED.values()
        if self._own is not None and is_declared:
            return self._own(attribute)
        for source in SOURCES.get(self._name, ()):
            module = import_module(_join(_PACKAGE, source))
            if attribute in module.__all__:
                return getattr(module, attribute)
        return _ABSENT


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == _IMPORT_FROM
