import os
import subprocess
import sys

import pytest
from runtime.programs import empty

from warploom import ir
from warploom.errors import CompileError
from warploom.runtime import nvrtc


@pytest.mark.parametrize(
    ("found", "target", "message"),
    [
        ((12, 6), "sm_90a", r"warploom needs NVRTC 12.8 or later, but 12.6 .*nvrtc-cu12>=12.8"),
        ((11, 8), "sm_80", r"warploom needs NVRTC 12.8 or later, but 11.8"),
        ((12, 8), "sm_100f", r"sm_100f needs NVRTC 12.9 or later, but 12.8 .*nvrtc-cu12>=12.9"),
        ((12, 8), "sm_103a", r"sm_103a needs NVRTC 12.9"),
        ((12, 8), "sm_121a", r"sm_121a needs NVRTC 12.9"),
        ((12, 9), "sm_110f", r"sm_110f needs NVRTC 13.0 .*warploom\[cu13\]"),
    ],
)
def test_an_old_nvrtc_is_told_which_version_is_needed(monkeypatch, found, target, message):
    monkeypatch.setattr(nvrtc, "nvrtc_version", lambda: found)
    (kernel,) = empty(target=ir.Target.parse(target)).kernels
    with pytest.raises(CompileError, match=f"(?s){message}"):
        kernel.compile()
    assert "registers: not known" in kernel.summary


def test_the_identity_is_learnt_without_the_bindings():
    code = (
        "import sys; from warploom.runtime.nvrtc import nvrtc_identity;"
        "print(nvrtc_identity()); assert 'cuda.bindings.nvrtc' not in sys.modules"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.startswith("{}.{} ".format(*nvrtc.nvrtc_version()))
    assert printed.strip() == nvrtc.nvrtc_identity()
