"""The two forms of `export_to_c`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

from ..runtime.export.files import Export

Place: TypeAlias = str | os.PathLike[str]


def export_to_c(
    export: Export,
    file_path: Place | None,
    file_name: str | None,
    function_prefix: str | None,
    object_file_path: Place | None,
    function_name: str | None,
) -> None:
    """Write the files that the arguments of `CompiledFunction.export_to_c` ask for."""
    if object_file_path is None and function_prefix is None and file_path is not None:
        is_object = Path(file_path).suffix == ".o" and not Path(file_path).is_dir()
        if file_name is None and (is_object or function_name is not None):
            object_file_path, file_path = file_path, None
        elif is_object and function_name is None:
            object_file_path, function_name, file_path, file_name = file_path, file_name, None, None
    if object_file_path is not None and (file_path, file_name, function_prefix) == (None,) * 3:
        name = export.executable.name if function_name is None else function_name
        export.write_object(Path(object_file_path), name)
    elif file_path is None or file_name is None or (object_file_path, function_name) != (None,) * 2:
        raise TypeError(
            "export_to_c takes (file_path, file_name, function_prefix=None), or "
            "(object_file_path, function_name=None)"
        )
    else:
        export.write_with_header(Path(file_path), file_name, function_prefix or file_name)
