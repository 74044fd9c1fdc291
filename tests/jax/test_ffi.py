"""No exception leaves a handler."""

import _thread
import ctypes
import operator
import signal
from functools import partial

import jax
import pytest

from warploom.jax import ffi


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "raised, text",
    [(SystemExit("é\0\ud800"), r"SystemExit: é\\0\\ud800"), (Unprintable(), "Unprintable")],
)
def test_whatever_is_raised_becomes_xlas_error(cpu, raised, text):
    def execute(frame):
        raise raised

    target = f"test_{type(raised).__name__}"
    ffi.Handler(execute, is_capturable=False).register(target, "cpu")
    with pytest.raises(jax.errors.JaxRuntimeError, match=text):
        jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((1,), "int32"))().block_until_ready()


def test_an_interrupt_that_is_pending_on_entry_is_an_error_too(request, monkeypatch):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    messages = []

    @ffi._Function
    def create_error(address):
        messages.append(ffi._ErrorArguments.from_address(address).message)
        return 64

    api = ffi._Api()
    api.functions[ffi._ERROR_CREATE] = create_error
    frame = ffi._CallFrame(api=ctypes.addressof(api))
    # A call through `ctypes` may first run an audit hook, which would take the interrupt.
    monkeypatch.setattr(ffi, "_Function", lambda entry: entry)
    call = partial(ffi.Handler(lambda frame: None, False).pointer, ctypes.addressof(frame))
    # No Python code runs between these, as none does while XLA has the thread.
    found = list(map(operator.call, [call, _thread.interrupt_main, call, call]))
    assert (found, messages) == ([None, None, 64, None], [b"KeyboardInterrupt: "])
