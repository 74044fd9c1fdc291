"""Whose code is followed line by line, and what is known about the code that is not."""

from __future__ import annotations

import functools
import re
from enum import Enum, auto

from ..control.slots import is_standard, package_of

# Their Python mostly leads to C. Any other installed package is followed, as the user's code is.
_UNFOLLOWED = frozenset(
    {"warploom", "numpy", "ml_dtypes", "torch", "jax", "cuda", "rich", "typing_extensions"}
    | {"cachetools", "filelock"}  # warploom calls these itself.
)
_FOLLOWED_PARTS = ("torch.nn.modules.", "torch.optim.")

# What these packages' functions give depends on their arguments alone, but for `_IMPURE`.
_PURE = frozenset(
    """
    abc argparse array ast base64 binascii bisect builtins cmath codecs collections
    collections_abc configparser contextlib contextvars copy copyreg ctypes dataclasses
    enum fractions functools graphlib hashlib heapq inspect itertools json keyword logging math
    numbers operator pickle pprint re reprlib statistics string struct textwrap thread threading
    traceback types typing unicodedata warnings weakref zlib blake2
    jax ml_dtypes numpy rich torch typing_extensions warploom
    """.split()  # noqa: SIM905
)
_PURE_NAMES = re.compile(
    r"(?:posix|nt|generic)path\.(?:join|basename|dirname|split|splitext|normpath)"
    r"|(?:posix|nt|os)\.(?:fspath|fsencode|fsdecode|PathLike)"
    r"|sys\.(?:intern|getsizeof|exc_info|exit)|time\.sleep|datetime\.timedelta"
    r"|cuda\..*\.(?:CU[a-z]\w*|cuda\w+_t)(?:\..*)?"
)
_IMPURE = re.compile(
    r"builtins\.(?:open|input|__import__)|codecs\.open|ctypes\.\w*(?:DLL|Func|_at).*"
    r"|argparse\.ArgumentParser.*|configparser\.\w+\.read"
    r"|contextvars\.(?:copy_context|Context\b.*)|inspect\.(?:currentframe|stack|getsource\w*)"
    r"|thread(?:ing)?\.(?:Thread|Timer|start_new\w*|current_thread|enumerate|active_count)\b.*"
    r"|numpy\.random\..*|numpy\.(?:.*\.)?(?:load|loadtxt|genfromtxt|fromfile|memmap|datetime64)"
    r"|torch\.(?:.*\.)?(?:load|from_file|rand\w*|normal|bernoulli|multinomial|poisson|\w*dropout\w*"
    r"|seed|initial_seed|Generator\b.*)"
    r"|torch\.(?:cuda|accelerator|backends|distributed|distributions|nn\.init|_C\._cuda).*"
)
_DEVICE_FACTS = re.compile(r"torch\.cuda\.get_device_(?:properties|capability|name)")
_SETTINGS = re.compile(
    r"os\.getenv|(?:posix|nt|os)\.(?:getpid|getcwd|cpu_count)|thread\.get_ident"
    r"|platform\.(?:system|machine|python_version)|logging\.Logger\.(?:isEnabledFor|getEff\w+)"
    r"|torch\.(?:.*\.)?(?:get_(?!device$)\w+|(?:is|are)_\w*(?:enabled|available|initialized)"
    r"|is_(?:compiling|built|\w+_supported)|current_device|current_stream|device_count)"
)


class Effect(Enum):
    """What the result of a function that is not followed depends on, beside its arguments."""

    NOTHING = auto()
    DEFAULT_DTYPE = auto()  # Torch's.
    DEVICE = auto()  # Torch's current one.
    SETTING = auto()  # Something that the function itself reports, cheaply and changing nothing.
    UNKNOWN = auto()


@functools.lru_cache(maxsize=4096)
def is_followed(module: str | None) -> bool:
    """Whether the Python code of a module is followed."""
    package = package_of(module)
    if is_standard(package):
        return False
    if package in _UNFOLLOWED:
        return str(module).startswith(_FOLLOWED_PARTS)
    return not package.startswith("namedtuple_")


@functools.lru_cache(maxsize=4096)
def effect_of(module: str, name: str) -> Effect:
    """Say what a function or class that is not followed depends on."""
    module = module.lstrip("_")  # `_operator` is the C behind `operator`.
    full_name = f"{module}.{name}"
    if _DEVICE_FACTS.fullmatch(full_name):
        return Effect.DEVICE
    if _SETTINGS.fullmatch(full_name):
        return Effect.SETTING
    if _PURE_NAMES.fullmatch(full_name):
        return Effect.NOTHING
    if package_of(module) not in _PURE or _IMPURE.fullmatch(full_name):
        return Effect.UNKNOWN
    return Effect.DEFAULT_DTYPE if package_of(module) == "torch" else Effect.NOTHING
