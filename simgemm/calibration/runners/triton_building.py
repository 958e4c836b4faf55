"""Compiles a real Triton kernel without running it. Importing this needs Triton."""

from collections.abc import Callable
from typing import Any

import triton


def resources(kernel: Any) -> dict[str, Any]:
    return {
        "seen_registers": kernel.n_regs,
        "seen_shared_bytes": kernel.metadata.shared,
        "seen_spills": kernel.n_spills,
    }


def build(
    warm_up: Callable[[], Any], describe: Callable[[Any], dict[str, Any]] = resources
) -> dict[str, Any] | str:
    """Compile into Triton's cache on disk. Returns the kernel's columns, or why it cannot be built."""
    try:
        kernel = warm_up()
        kernel._init_handles()
    except (triton.TritonError, RuntimeError) as error:
        return f"Triton cannot build it: {str(error).splitlines()[0]}"
    return describe(kernel)
