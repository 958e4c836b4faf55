"""Do two runs give the same bytes, whatever order their sets and dicts happen to hash in?"""

import os
import subprocess
import sys

from benchmarks.random_cases import kernels_and_archs

SCRIPT = f"""
import hashlib, json, simgemm
for kernel, arch in {kernels_and_archs("gemm")}:
    for run in (simgemm.simulate, simgemm.estimate):
        result = run(arch=arch, kernel=kernel, m=400, n=272, k=528)
        columns = (result.trace.start, result.trace.end, result.trace.waited_for)
        print(json.dumps(result.to_dict()), hashlib.sha256(b"".join(map(bytes, columns))).hexdigest())
"""


def test_two_processes_print_the_same_bytes():
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first.count(b"time_us") >= 2 * len(kernels_and_archs("gemm"))
    assert first == second
