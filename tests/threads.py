"""Runs a small traced function as a kernel, a thread to each row of its inputs."""

import numpy as np

from warploom import cute


def per_thread(device, function, *columns, results=1, dtype=np.int32):
    """Return `function(*row)` for each row of the columns: a list, of lists if `results` > 1."""
    columns = [c if isinstance(c, np.ndarray) else np.array(c, np.int32) for c in columns]
    rows = len(columns[0])
    traced = cute.jit(function)

    @cute.kernel
    def kernel(out, *inputs):
        thread, _, _ = cute.arch.thread_idx()
        values = traced(*[column[thread] for column in inputs])
        for index, value in enumerate(values if results > 1 else [values]):
            out[thread, index] = value

    @cute.jit
    def launch(out, *inputs):
        kernel(out, *inputs).launch(block=rows)

    out = np.zeros((rows, results), dtype)
    device.run(launch, out, *columns)
    return out.tolist() if results > 1 else out[:, 0].tolist()


def agrees_with_python(function, inputs=(-1, 0, 1, 2, 7)):
    """Check that a function of one integer gives as host code what it gives in Python."""
    traced = cute.jit(function)
    assert [traced(x) for x in inputs] == [function(x) for x in inputs]
