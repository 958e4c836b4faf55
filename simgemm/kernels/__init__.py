"""In a vendor's folder, each module is a kernel of that name, and each package the parts of a family."""

import importlib
import pkgutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from simgemm.kernels.shared.kernel import AnyKernel, Kernel
from simgemm.kernels.user.faults import blaming as blaming
from simgemm.kernels.user.faults import fault_in as fault_in
from simgemm.kernels.user.guard import guarded as guarded
from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown

MAX_KERNEL_BYTES = 1 << 20
_VENDORS = ("arm", "ascend", "generic", "mthreads", "nvidia")


@cache
def _modules() -> dict[str, str]:
    return {
        module.name.replace("_", "-"): f"{__name__}.{vendor}.{module.name}"
        for vendor in _VENDORS
        for module in pkgutil.iter_modules([str(Path(__file__).with_name(vendor))])
        if not module.ispkg
    }


@cache
def kernel_names() -> tuple[str, ...]:
    return tuple(sorted(_modules()))


def kernel_named(name: str, where: str = "") -> type[AnyKernel]:
    if name not in kernel_names():
        raise unknown("kernel", name, kernel_names(), where)
    return _shipped(name)


@cache
def _shipped(name: str) -> type[AnyKernel]:
    return _kernel_in(importlib.import_module(_modules()[name]))


def kernel_from_file(path: Path) -> type[AnyKernel]:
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


def _kernel_in(module: ModuleType) -> type[AnyKernel]:
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Kernel) and value.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise SimgemmError(f"{module.__file__} must define one subclass of simgemm.Kernel, not {len(found)}.")
    return found[0]
