"""One module for each kernel, named after it. A family's parts are a package; `common` is shared by all."""

import importlib
import pkgutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from simgemm import files
from simgemm.errors import SimgemmError, unknown
from simgemm.kernels.common.kernel import Kernel
from simgemm.kernels.common.own.faults import blaming as blaming
from simgemm.kernels.common.own.faults import fault_in as fault_in
from simgemm.kernels.common.own.guard import guarded as guarded

MAX_KERNEL_BYTES = 1 << 20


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
    source = files.read_text(path, MAX_KERNEL_BYTES)
    # Not imported: cached bytecode misses a quick edit that keeps the file's size.
    module = ModuleType(f"simgemm_user_kernel_{path.stem}")
    module.__file__ = str(path)
    # Dataclasses and pydantic look the module up while it runs. Left there, it would be pickled by name.
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise fault_in(path, error) from None
    finally:
        sys.modules.pop(module.__name__, None)
    kernel = _kernel_in(module)
    kernel.file = path
    if "name" not in vars(kernel):
        kernel.name = path.stem
    return guarded(kernel)


def _kernel_in(module: ModuleType) -> type[Kernel[Any]]:
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Kernel) and value.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise SimgemmError(f"{module.__file__} must define one subclass of simgemm.Kernel, not {len(found)}.")
    return found[0]
