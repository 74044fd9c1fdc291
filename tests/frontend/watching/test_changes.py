"""A direct call sees a change in whatever its trace read, and is not traced again without one.

Each source gives a function that reads a number, and one that changes it.
"""

import argparse
import array
import collections
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import enum
import functools
import importlib
import logging
import operator
import os
import sys
import threading
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from warploom import Constexpr, cute
from warploom.frontend.immutable import Immutable

GAIN = 0.0
SOURCES = {}


@dataclasses.dataclass
class Settings:
    gain: float = 0.0


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 0.0


class Holder(NamedTuple):
    settings: object


def source(function):
    SOURCES[function.__name__] = function
    return function


def setter(owner, name="gain"):
    return functools.partial(setattr, owner, name)


def module_in(patch):
    module = types.ModuleType("some_settings")
    patch.setitem(sys.modules, module.__name__, module)
    return module


def import_from():
    from some_settings import gain

    return gain


def import_whole():
    import some_settings as settings

    return settings.gain


def by_match(settings):
    match settings:
        case Settings(gain):
            return gain


NAME = "ga"
ATTRIBUTE_READS = {
    "plain": lambda x: x.gain,
    "returned": lambda x: (lambda: x)().gain,
    "in a list": lambda x: [each.gain for each in [x]].pop(),
    "computed name": lambda x: getattr(x, f"{NAME}in"),
    "default": lambda x: getattr(x, "gain", 0),
    "getattr as a value": lambda x: next(map(getattr, [x], ["gain"])),
    "attrgetter": lambda x: operator.attrgetter("gain")(x),
    "old attrgetter": operator.attrgetter("gain"),
    "copy": lambda x: copy.copy(x).gain,
    "deepcopy": lambda x: copy.deepcopy([x])[0].gain,
    "format": lambda x: "{0.gain}".format(x),  # noqa: UP030, UP032
    "repr": lambda x: repr(x).split("=")[1].strip(")"),
    "eval": lambda x: eval("x.gain"),
}
OBJECT_READS = [
    *[
        pytest.param(make, read, id=f"{make.__name__}, {name}")
        for make in (Settings, Slotted, types.SimpleNamespace, argparse.Namespace)
        for name, read in ATTRIBUTE_READS.items()
    ],
    (Settings, lambda x: vars(x)["gain"]),
    (Settings, lambda x: x.__dict__["gain"]),
    (Settings, lambda x: dataclasses.asdict(x)["gain"]),
    (Settings, lambda x: dataclasses.astuple(dataclasses.replace(x))[0]),
    (Settings, by_match),
    (Settings, cute.jit(by_match)),
    (threading.local, lambda x: x.gain),
]
CONTAINER_READS = [
    (lambda: [0], lambda x: x[0]),
    (lambda: [0], lambda x: x[-1]),
    (lambda: [0], sum),
    (lambda: [0], lambda x: [*x][len(x) - 1]),
    (dict, lambda x: x[0]),
    (dict, lambda x: x.get(0)),
    (dict, lambda x: max(x.values())),
    (dict, lambda x: {**x}[0]),
    (collections.OrderedDict, lambda x: x[0]),
    (collections.UserDict, lambda x: x[0]),
    (collections.ChainMap, lambda x: x.get(0)),
    (collections.Counter, lambda x: x.total()),
    (lambda: collections.defaultdict(int), lambda x: x[0]),
    (lambda: collections.deque([0]), lambda x: x[0]),
    (lambda: bytearray(1), lambda x: x[0]),
    (lambda: memoryview(bytearray(1)), lambda x: x[0]),
    (lambda: array.array("d", [0]), lambda x: x[0]),
    (lambda: (ctypes.c_int * 1)(), lambda x: x[0]),
    (lambda: np.zeros(1), lambda x: x[0]),
    (lambda: np.zeros(1), np.sum),
    (lambda: np.zeros(4)[::2], lambda x: x.max()),
    (lambda: np.zeros(1, object), lambda x: x[0]),
    (lambda: np.zeros(1 << 22), lambda x: x[0]),
    (lambda: np.ma.zeros(1), lambda x: x[0]),
]


@source
def a_global(patch):
    return lambda: GAIN, lambda v: patch.setitem(globals(), "GAIN", v)


@source
def a_global_by_name(patch):
    return lambda: globals()["GAIN"], a_global(patch)[1]


@source
def a_closure(patch):
    gain = 0

    def change(value):
        nonlocal gain
        gain = value

    return lambda: (lambda: gain)(), change


for name, read in {
    "import_from": import_from,
    "import_whole": import_whole,
    "import_module": lambda: importlib.import_module("some_settings").gain,
    "sys_modules": lambda: sys.modules["some_settings"].gain,
}.items():
    SOURCES[name] = lambda patch, read=read: (read, setter(module_in(patch)))

for name, read in {
    "environ": lambda: os.environ["GAIN"],
    "environ_get": lambda: os.environ.get("GAIN", "0"),
    "environ_copy": lambda: dict(os.environ)["GAIN"],
    "getenv": lambda: os.getenv("GAIN"),
    "getenv_computed": lambda: os.getenv(f"{NAME}in".upper(), default="0"),
}.items():
    SOURCES[name] = lambda patch, read=read: (read, lambda v: patch.setenv("GAIN", str(v)))


@source
def a_module_that_is_replaced(patch):
    return import_from, lambda v: setter(module_in(patch))(v)


@source
def a_module_with_getattr(patch):
    settings = Settings()
    module_in(patch).__getattr__ = lambda name: getattr(settings, name)
    return import_whole, setter(settings)


@source
def a_property(patch):
    class Model:
        doubled = property(lambda self: self.gain * 2)

    model = Model()
    return lambda: model.doubled / 2, setter(model)


@source
def a_class_attribute(patch):
    base = type("Base", (), {})
    model = type("Model", (base,), {})()
    return lambda: model.gain, setter(base)


@source
def a_class_attribute_of_a_new_object(patch):
    cls = type("Model", (), {})
    return lambda: cls().gain, setter(cls)


@source
def an_attribute_that_appears(patch):
    settings = types.SimpleNamespace()
    return lambda: getattr(settings, "gain", 2.0), lambda v: v == 2 or setter(settings)(v)


@source
def a_fallback_for_attributes(patch):
    class Dotted(dict):
        def __getattr__(self, name):
            return super().__getitem__(name)

    settings = Dotted()
    return lambda: settings.gain, lambda v: settings.update(gain=v)


@source
def a_dict_as_attributes(patch):
    class Dotted(dict):
        __getattr__ = dict.__getitem__

    settings = Dotted()
    return lambda: settings.gain, lambda v: settings.update(gain=v)


@source
def a_patched_method(patch):
    model = type("Model", (), {})()
    return lambda: model.gain(), lambda v: setter(type(model))(lambda self: v)


@source
def a_patched_operator(patch):
    model = type("Model", (), {})()
    return lambda: -model, lambda v: setter(type(model), "__neg__")(lambda self: v)


@source
def a_patched_base_method(patch):
    base = type("Base", (), {})

    class Model(base):
        def gain(self):
            return super().gain()

    model = Model()
    return lambda: model.gain(), lambda v: setter(base)(lambda self: v)


@source
def a_changed_class(patch):
    model = Settings()
    return lambda: model.f(), lambda v: setter(model, "__class__")(
        type("A", (), {"f": lambda _: v})
    )


@source
def replaced_code(patch):
    def helper():
        return 0.0

    return lambda: helper(), lambda v: setter(helper, "__code__")(eval(f"lambda: {v}").__code__)


@source
def replaced_defaults(patch):
    @cute.jit
    def helper(gain=0.0):
        return gain

    return lambda: helper(), lambda v: setter(helper.__wrapped__, "__defaults__")((v,))


@source
def a_mutable_default(patch):
    def helper(*, settings=Settings()):  # noqa: B008
        return settings.gain

    return helper, setter(helper.__kwdefaults__["settings"])


@source
def an_attribute_of_a_function(patch):
    def helper():
        return helper.gain

    return helper, setter(helper)


@source
def nested_in_tuples(patch):
    nested = (0, Holder((Settings(),)))
    return lambda: nested[1].settings[0].gain, setter(nested[1].settings[0])


@source
def a_partial(patch):
    settings = Settings()
    return functools.partial(lambda x: x.gain, settings), setter(settings)


@source
def a_set(patch):
    items = set()
    return lambda: max(items), items.add


@source
def a_mask(patch):
    items = np.ma.array([2.0, 1.0], mask=[False, True])
    return lambda: items.sum(), lambda v: items.mask.__setitem__(1, v == 2)


@source
def a_shape(patch):
    items = np.zeros(6)
    return lambda: items.shape[0], lambda v: items.resize((v, 6 // v))


@source
def a_shape_that_only_warploom_reads(patch):
    problem = Settings()
    return lambda: cute.size(problem), lambda v: setter(problem, "shape")((v, 1))


@source
def a_weak_reference(patch):
    settings = Settings()
    reference = weakref.ref(settings)
    return lambda: reference().gain, setter(settings)


@source
def a_context_variable(patch):
    variable = contextvars.ContextVar("gain")
    return lambda: variable.get(), variable.set


@source
def a_log_level(patch):
    logger = logging.Logger("gain")
    return lambda: logger.getEffectiveLevel(), logger.setLevel


@source
def the_level_of_a_named_logger(patch):
    return lambda: logging.getLogger("gain").getEffectiveLevel(), logging.getLogger("gain").setLevel


@source
def a_torch_gradient(patch):
    weight = pytest.importorskip("torch").ones(1, requires_grad=True)
    return lambda: weight.grad.item(), lambda v: setter(weight, "grad")(weight.detach() * v)


@source
def an_enum_with_state(patch):
    mode = enum.Enum("Mode", {"FAST": Settings()})
    return lambda: mode.FAST.value.gain, setter(mode.FAST.value)


@source
def a_context_manager(patch):
    settings = Settings()

    @contextlib.contextmanager
    def gain():
        yield settings.gain

    def read():
        with gain() as value:
            return value

    return read, setter(settings)


@source
def a_closure_that_only_warploom_holds(patch):
    class Kept(Immutable):
        __slots__ = ("read",)
        __module__ = "warploom"

    kept = Kept()
    kept.read, change = a_closure(patch)
    return lambda: kept.read(), change


@source
def single_dispatch(patch):
    helper = functools.singledispatch(lambda x: 0)
    return lambda: helper(1), lambda v: helper.register(int, lambda x: v)


@source
def a_cleared_cache(patch):
    settings, gain = Settings(), functools.lru_cache(lambda: settings.gain)
    return lambda: gain(), lambda v: (setter(settings)(v), gain.cache_clear(), gain())


for name, memoise in {"bounded": functools.lru_cache, "unbounded": functools.cache}.items():

    def cached_object(patch, memoise=memoise):
        settings = memoise(lambda: Settings())
        return lambda: settings().gain, lambda v: setter(settings())(v)

    SOURCES[f"an_object_in_a_{name}_cache"] = cached_object


@source
def an_optimizer(patch):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
    return lambda: optimizer.param_groups[0]["lr"], lambda v: optimizer.param_groups[0].update(lr=v)


@source
def a_torch_scalar(patch):
    gain = pytest.importorskip("torch").tensor(0.0).bfloat16()
    return lambda: gain.item(), gain.data.fill_


@source
def a_parameter_of_a_layer(patch):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    return lambda: model[0].bias.item(), model[0].bias.data.fill_


@source
def a_layers_mode(patch):
    layer = pytest.importorskip("torch").nn.Dropout()
    return lambda: 2 + layer.training, lambda v: layer.train(v == 3)


@source
def torchs_grad_mode(patch):
    torch = pytest.importorskip("torch")
    return lambda: 2 + torch.is_grad_enabled(), lambda v: torch.set_grad_enabled(v == 3)


@source
def torchs_default_dtype(patch):
    torch = pytest.importorskip("torch")
    dtypes = {2: torch.float16, 3: torch.float32}
    return lambda: torch.ones(1).itemsize / 2 + 1, lambda v: torch.set_default_dtype(dtypes[v])


@source
def a_flag_of_torch(patch):
    torch = pytest.importorskip("torch")
    cudnn = torch.backends.cudnn
    return lambda: 3 - cudnn.benchmark, lambda v: patch.setattr(cudnn, "benchmark", v == 2)


@source
def a_pydantic_model(patch):
    settings = pytest.importorskip("pydantic").create_model("Model", gain=(float, 0))()
    return lambda: settings.gain, setter(settings)


def check(read, change, capsys):
    @cute.jit
    def host():
        print("traced")
        return float(read())

    for value in (2, 3):
        change(value)
        assert [host(), host()] == [value, value]
    assert capsys.readouterr().out.count("traced") == 2


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_of_state(name, monkeypatch, capsys):
    check(*SOURCES[name](monkeypatch), capsys)


@pytest.mark.parametrize(("make", "read"), OBJECT_READS)
def test_an_attribute(make, read, capsys):
    settings = make()
    check(lambda: read(settings), setter(settings), capsys)


@pytest.mark.parametrize(("make", "read"), CONTAINER_READS)
def test_an_item(make, read, capsys):
    items = make()
    check(lambda: read(items), lambda v: items.__setitem__(0, v), capsys)


@pytest.mark.parametrize(("make", "read"), OBJECT_READS)
def test_a_compiled_function_refuses_an_argument_that_has_changed(make, read):
    @cute.jit
    def host(settings: Constexpr):
        return float(read(settings))

    settings = make()
    settings.gain = 2.0
    compiled = cute.compile(host, settings)
    assert compiled(settings) == 2
    settings.gain = 3.0
    with pytest.raises(ValueError, match=r"`settings` was compiled in, and .* has changed since"):
        compiled(settings)
    assert compiled() == 2


@pytest.mark.parametrize(
    "line", ["x.gain", "getattr(x, f'{NAME}in')", "vars(x)['gain']", "locals()['x'].gain"]
)
@pytest.mark.parametrize("decorator", ["", "@cute.jit"])
def test_a_helper_that_is_rewritten(decorator, line, tmp_path, capsys):
    path = tmp_path / "helper.py"
    path.write_text(f"{decorator}\ndef read(x):\n    return {line}\n")
    namespace, settings = {"cute": cute, "NAME": NAME}, Settings()
    exec(compile(path.read_text(), path, "exec"), namespace)
    check(cute.jit(lambda: call(namespace["read"], settings)), setter(settings), capsys)


@cute.jit
def call(function, argument):
    return function(argument)


def test_values_that_are_equal_but_differ():
    settings = Settings()
    host = cute.jit(lambda: repr(settings.gain))
    for settings.gain in (1, True, 1.0, 0.0, -0.0, (1,), (True,)):
        assert host() == repr(settings.gain)


def test_a_module_that_the_trace_is_the_first_to_import(tmp_path, monkeypatch):
    (tmp_path / "some_settings.py").write_text("import time\ngain, started = 2, time.time()\n")
    monkeypatch.syspath_prepend(tmp_path)
    host = cute.jit(import_from)
    try:
        assert host() == 2
        sys.modules["some_settings"].gain = 3
        assert host() == 3
    finally:
        del sys.modules["some_settings"]


def test_an_object_that_the_trace_puts_in_a_cache():
    settings = functools.cache(lambda: Settings(2))
    host = cute.jit(lambda: settings().gain)
    assert host() == 2
    settings().gain = 3
    assert host() == 3


def test_objects_that_are_merged_at_run_time():
    first, second = Settings(1.0), Settings(2.0)

    @cute.jit
    def host(n):
        settings = first
        if n > 0:
            settings = second
        return settings.gain

    assert host(1) == 2
    second.gain = 3.0
    assert host(1) == 3


def test_a_list_that_a_helper_merges_at_run_time():
    gains = [1.0]

    @cute.jit
    def helper(items, n):
        if n > 0:
            items = [2.0]
        return items[0]

    host = cute.jit(lambda n: helper(gains, n))
    assert host(0) == 1
    gains[0] = 3.0
    assert host(0) == 3


@pytest.mark.parametrize("read", [len, lambda items: items[-2]])
def test_a_list_that_the_trace_appends_to_and_then_reads(read):
    def count(items):
        items.append(5)
        return read(items)

    items, plain = [0], [0]
    host = cute.jit(lambda: count(items))
    assert [host() for _ in range(3)] == [count(plain) for _ in range(3)]


def test_what_a_trace_assigns_is_assigned_again():
    settings = Settings()

    @cute.jit
    def host(gain: Constexpr):
        settings.gain = gain

    for gain in (1, 2, 1):
        host(gain)
        assert settings.gain == gain


@cute.kernel
def put(out, value):
    out[0] = value


def test_a_call_that_is_repeated_exactly(device):
    @cute.jit
    def host(out, settings, table: Constexpr):
        put(out, settings.gain * table["gain"]).launch()

    def result_of(function, *arguments):
        for _ in range(2):
            function(out, *arguments)
        return device.get(out)[0]

    out, settings, table = device.put(np.zeros(1, np.float32)), Settings(2.0), {"gain": 1}
    compiled = cute.compile(host, out, settings, table)
    assert result_of(host, settings, table) == result_of(compiled, settings, table) == 2
    table["gain"] = 5
    assert result_of(host, settings, table) == 10
    with pytest.raises(ValueError, match="`table` was compiled in"):
        compiled(out, settings, table)
    table["gain"], settings.gain = 1, 3.0
    assert result_of(host, settings, table) == 3
    with pytest.raises(ValueError, match="`settings` was compiled in, and `gain` has changed"):
        compiled(out, settings, table)
