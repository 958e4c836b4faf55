"""The plain-text report of `simgemm run`."""

from simgemm.result import Result


def summary(result: Result) -> str:
    case, params = result.case, result.resolved.kernel.params.model_dump()
    lines = [
        f"{case['kernel']} on {case['arch']}: {case['m']} x {case['n']} x {case['k']} {case['dtype']}",
        "tiling    " + " ".join(f"{name}={value}" for name, value in params.items()),
        f"time      {result.time_us:.4g} us, {result.tflops:.4g} TFLOP/s, {result.peak_share:.1%} of peak",
        "pipes     " + ", ".join(f"{name} {use.busy:.1%}" for name, use in result.pipes.items()),
        "buffers   "
        + ", ".join(f"{name} {use.used_bytes}/{use.capacity_bytes}" for name, use in result.buffers.items()),
        "moved     " + ", ".join(f"{name} {size} B" for name, size in result.bytes_moved.items()),
        f"bound     {result.bound}",
        f"trust     time: {result.trust.time}; bits: {result.trust.bits}",
        *(f"race      {race}" for race in result.races),
    ]
    if result.verification:
        lines.append(f"verify    {result.verification}")
    return "\n".join(lines)
