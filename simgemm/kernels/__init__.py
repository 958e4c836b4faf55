"""One module for each kernel family, named after it. What families share is in `common`."""

import importlib
import importlib.util
import pkgutil
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from simgemm.errors import SimgemmError, unknown
from simgemm.kernels.common.kernel import Kernel


@cache
def kernel_names() -> tuple[str, ...]:
    return tuple(
        module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__) if not module.ispkg
    )


def kernel_named(name: str, where: str = "") -> type[Kernel[Any]]:
    if name not in kernel_names():
        raise unknown("kernel", name, kernel_names(), where)
    return _kernel_in(importlib.import_module(f"{__name__}.{name.replace('-', '_')}"))


def kernel_from_file(path: Path) -> type[Kernel[Any]]:
    """Run a user's Python file, and return the kernel that it defines."""
    spec = importlib.util.spec_from_file_location(f"simgemm_user_kernel_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise SimgemmError(f"Cannot read the kernel file {path}: there is no such file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise fault_in(path, error) from None
    kernel = _kernel_in(module)
    kernel.file = path
    return kernel


def fault_in(path: Path, error: Exception) -> SimgemmError:
    """An exception from a user's kernel file, as a message that points at their line."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).resolve() == path.resolve()]
    place = f"{path}, line {lines[-1]}" if lines else path
    kind = "" if isinstance(error, SimgemmError) else f"{type(error).__name__}: "
    return SimgemmError(f"{place}: {kind}{error}")


def _kernel_in(module: ModuleType) -> type[Kernel[Any]]:
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Kernel) and value.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise SimgemmError(f"{module.__file__} must define one subclass of simgemm.Kernel, not {len(found)}.")
    return found[0]
