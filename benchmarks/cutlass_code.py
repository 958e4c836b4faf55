"""Does the CUTLASS code that `tune` prints compile, give the right values and take the time that it says?

    python benchmarks/cutlass_code.py write FOLDER
    python benchmarks/cutlass_code.py check FOLDER CUTLASS/include

The first step needs simgemm. The second needs nvcc, PyTorch and an H100, and not simgemm.
"""

import ctypes
import json
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median

USUAL = {"arch": "h100-sxm", "dtype": "bf16", "layout_b": "column", "m": 4096, "n": 4096, "k": 4096}
SCALED = {"dtype": "e4m3", "scale_group_m": 1, "scale_group_n": 128, "scale_group_k": 128}
CASES = {
    "cube": {},
    "wide": {"m": 3000, "n": 14336},
    "odd": {"m": 2000, "n": 3000},
    "decode": {"m": 16, "n": 14336},
    "narrow": {"m": 8192, "n": 200},
    "short-k": {"m": 8192, "n": 8192, "k": 512},
    "rows": {"dtype": "f16", "layout_b": "row", "m": 3000, "n": 5000},
    "columns": {"layout_a": "column", "layout_c": "column", "m": 2560, "n": 1536},
    "batch": {"m": 1024, "n": 768, "k": 1024, "batch": 12},
    "beta": {"alpha": 0.5, "beta": 2, "m": 2048},
    "f32-out": {"out_dtype": "f32", "beta": 1, "c_dtype": "bf16"},
    "bias": {"has_bias": True, "swap_ab": False, "n": 3072},
    "bias-swapped": {"has_bias": True, "beta": 1, "swap_ab": True, "m": 1000},
    "split": {"m": 256, "n": 512, "k": 32768, "split_k": 8, "has_bias": True, "beta": 1},
    "stream-k": {"m": 1280, "n": 3584, "k": 8192, "stream_k": True},
    "ping-pong": {"schedule": "ping-pong", "tile": "192x104x64", "m": 3072},
    "tall": {"tile": "384x112x64", "m": 3072},
    "cluster-of-4": {"cluster_m": 4, "cluster_n": 1, "swizzle": 4},
    "not-persistent": {"persistent": False, "tile": "128x128x64"},
    "pitch-4": {"dtype": "f16", "m": 2048, "n": 2002, "k": 2002},
    "pitch-8": {"dtype": "f16", "layout_b": "row", "m": 2048, "n": 2004, "k": 2004},
    "odd-d": {"n": 4001},
    "f16-sums": {"dtype": "f16", "acc_dtype": "f16", "k": 1024},
    "tf32": {"dtype": "tf32", "m": 3000},
    "int8": {"dtype": "int8", "n": 5000},
    "fp8": {"dtype": "e4m3", "m": 5000},
    "fp8-mixed": {"dtype": "e5m2", "dtype_b": "e4m3", "out_dtype": "f16", "swap_ab": True},
    "promoted": {"dtype": "e4m3", "promote_k": 256},
    "scaled": SCALED | {"k": 7168},
    "scaled-decode": SCALED | {"m": 50, "n": 7168},
    "scaled-odd": SCALED | {"m": 1001, "swap_ab": False},
}
TOLERANCE = 0.01
REPEATS = 9
MOST_SECONDS = 20


def write(folder):
    import simgemm

    folder.mkdir(exist_ok=True)
    for name, values in CASES.items():
        built = simgemm.tune(**USUAL | values, top=1).buildable
        (folder / f"{name}.cu").write_text(built.source + "\n")
        (folder / f"{name}.json").write_text(json.dumps(built.case | {"predicted_us": built.time_us}))


def pointers_of(source):
    """The type and the name of each pointer that `run` takes."""
    return re.findall(r"([\w:]+(?: const)?\*) (\w+)", re.search(r"Status run\((.*)\)", source)[1])


def build(path, include):
    """The compiler's messages, or None if it fails. The flags are those of the file's first line."""
    source = path.read_text()
    casts = "".join(f"({kind}) p[{at}], " for at, (kind, _) in enumerate(pointers_of(source)))
    wrapper = path.with_suffix(".wrapper")
    wrapper.write_text(
        f'#include "{path.name}"\n'
        "static_assert(Gemm::GemmKernel::SharedStorageSize <= 232448);\n"
        f'extern "C" int launch(void** p) {{ return int(run({casts}nullptr)); }}\n'
    )
    command = source.splitlines()[0].partition(": ")[2].split()
    command += ["-I", include, "-x", "cu", "-shared", "-Xcompiler=-fPIC", "-Xptxas=-v", wrapper]
    done = subprocess.run([*command, "-o", path.with_suffix(".so")], capture_output=True, text=True)
    if done.returncode:
        print(
            path.stem, "does not compile:", *re.findall(r".*error.*", done.stderr)[:3], sep="\n  ", flush=True
        )
    return None if done.returncode else done.stderr


def tensors_and_reference(case, source):
    import torch

    types = {
        "bf16": torch.bfloat16,
        "f16": torch.half,
        "e4m3": torch.float8_e4m3fn,
        "e5m2": torch.float8_e5m2,
    }
    types |= {"f32": torch.float, "tf32": torch.float, "int8": torch.int8, "int32": torch.int32}
    m, n, k, batch = (case[name] for name in ("m", "n", "k", "batch"))

    def matrix(rows, columns, dtype, layout="row", count=batch):
        shape = (count, rows, columns) if layout == "row" else (count, columns, rows)
        values = (torch.randn(shape, device="cuda") * (8 if dtype == "int8" else 1)).to(types[dtype])
        return values if layout == "row" else values.mT

    given = {
        "a": matrix(m, k, case["dtype"], case["layout_a"]),
        "b": matrix(k, n, case["dtype_b"], case["layout_b"]),
        "c": matrix(m, n, case["c_dtype"], case["layout_c"]),
        "d": matrix(m, n, case["out_dtype"], case["layout_c"]),
        "bias": matrix(1, n, case["acc_dtype"], count=1),
        "parts": matrix(m, n, case["acc_dtype"], count=case["split_k"]),
    }
    a, b = given["a"].float(), given["b"].float()
    if group_k := case["scale_group_k"]:
        majors = re.findall(r"GMMA::Major::(\w+)", source)[:: -1 if case["swap_ab"] else 1]
        for name, values, axis, major in zip("ab", (a, b.mT), "mn", majors, strict=True):
            group = case[f"scale_group_{axis}"]
            scales = matrix(-(-case[axis] // group), k // group_k, "f32", "row" if major == "K" else "column")
            given[f"scale_{name}"] = scales
            values *= scales.repeat_interleave(group, 1)[:, : case[axis]].repeat_interleave(group_k, 2)
    extras = case["beta"] * given["c"].float() + case["has_bias"] * given["bias"].float()
    return given, case["alpha"] * (a @ b) + extras


def measure(path):
    """The relative error of D, and the median time from a cold cache."""
    import torch

    case, source = json.loads(path.with_suffix(".json").read_text()), path.read_text()
    given, reference = tensors_and_reference(case, source)
    addresses = [given[name].data_ptr() for _, name in pointers_of(source)]
    library = ctypes.CDLL(str(path.with_suffix(".so")))
    filler, times_us = torch.ones(1 << 26, device="cuda"), []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        filler.sum()
        torch.cuda._sleep(4_000_000)  # The launch is queued before the clock starts.
        start.record()
        status = library.launch((ctypes.c_void_p * len(addresses))(*addresses))
        end.record()
        end.synchronize()
        times_us.append(start.elapsed_time(end) * 1000)
    error = float((given["d"].float() - reference).norm() / reference.norm())
    return float("nan") if status else error, median(times_us), case


def measure_apart(path):
    """In a process of its own, as a kernel's fault ends its CUDA context."""
    import torch  # noqa: F401 (loaded once, before the forks)

    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(measure, [path]).get(MOST_SECONDS)
        except (RuntimeError, multiprocessing.TimeoutError) as error:
            print(path.stem, "does not run:", repr(error)[:200], flush=True)
            return None


def check(folder, include):
    paths = sorted(folder.resolve().glob("*.cu"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        logs = list(pool.map(lambda path: build(path, include), paths))
    errors_percent, right = [], 0
    for path, log in zip(paths, logs, strict=True):
        if log is not None and (measured := measure_apart(path)):
            error, time_us, case = measured
            right += error < TOLERANCE
            errors_percent.append(100 * (case["predicted_us"] / time_us - 1))
            spilled = max(map(int, re.findall(r"(\d+) bytes spill stores", log)))
            print(
                f"{path.stem:15} {case['tile_m']:3}x{case['tile_n']:<3} error {error:.0e}, "
                f"{spilled:4} B spilled, {time_us:6.1f} us, predicted {case['predicted_us']:6.1f} "
                f"({errors_percent[-1]:+.0f}%)",
                flush=True,
            )
    sizes = list(map(abs, errors_percent))
    print(f"{len(sizes)} of {len(paths)} compile and run, and {right} are right.")
    print(f"Error of the time: mean {mean(sizes):.1f}%, median {median(sizes):.1f}%.")
    return right == len(paths)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder]:
            write(Path(folder))
        case ["check", folder, include]:
            sys.exit(not check(Path(folder), include))
        case _:
            sys.exit(__doc__)
