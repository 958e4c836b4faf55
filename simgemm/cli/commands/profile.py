"""simgemm profile"""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import typer

from simgemm.cli.outputs import check_outputs
from simgemm.cli.streams import reader_has_gone

if TYPE_CHECKING:
    from simgemm.arch import Arch
    from simgemm.vendors.profiler.flags import Options
    from simgemm.vendors.profiler.runs import Run

_FLAGS = """\b
The chip:  --arch=mtt-s5000 (default), mtt-s4000, h100-sxm (default for CUTLASS's
           names and flags), h200-sxm or FILE.toml; --set KEY=VALUE
Problems:  --operation=Gemm --m --n --k --batch_count, each a comma list of
           V, FIRST:LAST[:STEP] or rand:MIN:MAX:COUNT[:MULTIPLE] (or randlg2);
           --alpha --beta, each a comma list
Kernels:   --A --B --C --D (TYPE[:LAYOUT]) --op_class=simt|tensorop --accum
           --cta_m/n/k --stages --inst_m/n/k --cluster_m/n/k --min_cc --max_cc
           --kernels=PATTERN,... --ignore-kernels=PATTERN,...
CUTLASS:   --raster_order --swizzle_size --enable-best-kernel-for-fixed-shape
Reports:   --output=NAME (writes NAME.gemm.csv) --append --tags=COLUMN:VALUE,...
           --junit-output=NAME --verbose=false --sort-results --report-not-run
           --force (replace even measurements, or a file of your own)
Runs:      --mode=profile|dry_run|enumerate --verification-enabled=true --seed
           --workspace-count=1 (a warm cache) --jobs
"""


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, epilog=_FLAGS)(
        profile
    )


def profile(context: typer.Context) -> None:
    """Simulate a command line of MUTLASS's or CUTLASS's profiler."""
    from pathlib import Path

    from simgemm.arch import load_arch, with_changes
    from simgemm.explore.report_files import ReportFile
    from simgemm.support import writing
    from simgemm.vendors.profiler import reports
    from simgemm.vendors.profiler.flags import read_flags
    from simgemm.vendors.profiler.runs import plan_runs

    options = read_flags(context.args)
    arch = with_changes(load_arch(options.arch, "--arch"), options.changes, "--set")
    runs = plan_runs(options, arch)
    if options.mode in ("enumerate", "dry_run"):
        print("\n".join(dict.fromkeys(run.operation.name for run in runs if run.is_selected)))
        return
    profiler = runs[0].operation.profiler
    columns = reports.csv_columns(options.tags, profiler)
    with writing.claimed(options.output) if options.output else nullcontext():
        earlier = []
        if options.output and options.append:
            earlier = reports.earlier_rows(options.output, columns, profiler)
        outputs: list[tuple[Path | None, writing.Kind]] = [
            (None if earlier else options.output, ReportFile(columns)),
            (options.junit_output, writing.JUNIT),
        ]
        check_outputs(outputs, filter(None, [Path(options.arch), options.kernels_file]), options.force)
        if options.without_effect:
            print(
                f"simgemm: no effect on a simulation: {', '.join(options.without_effect)}.", file=sys.stderr
            )
        runs = _simulate(runs, options, arch)
        if options.output:
            reports.write_csv(options.output, earlier, runs, options.tags, options.force)
            print(f"Wrote simulated results to '{options.output}'")
    if options.junit_output:
        reports.write_junit(options.junit_output, runs, options.force)
    if failed := [run for run in runs if run.disposition in ("incorrect", "not_supported")]:
        print(f"simgemm: {len(failed)} of {len(runs)} runs were not supported or incorrect.", file=sys.stderr)
        raise typer.Exit(1)


def _simulate(runs: "list[Run]", options: "Options", arch: "Arch") -> "list[Run]":
    """Prints each report as it comes, unless they are to be sorted."""
    from functools import partial

    from simgemm.support.progress import progress
    from simgemm.support.workers import parallel_map
    from simgemm.vendors.profiler.reports import report_block
    from simgemm.vendors.profiler.runs import simulate_run

    def show(some: "Iterable[Run]") -> None:
        for run in some if options.verbose else ():
            print(f"\n{report_block(run, options.verification_enabled)}", flush=True)

    done, sorts = [], options.sort_results or options.sort_results_flops_per_sec
    with progress("Profiling", len(runs)) as advance:
        for run in parallel_map(partial(simulate_run, options=options, arch=arch), runs, options.jobs):
            done.append(run)
            if options.verbose and not sorts:
                show([run])
            else:
                advance(1)
            if reader_has_gone() and not (options.output or options.junit_output):
                break
    if sorts:
        done.sort(key=lambda run: (options.sort_results * run.flops / run.bytes, run.gflops or 0))
        show(done)
    return done
