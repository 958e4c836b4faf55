"""Does each mistake, on each command, get one message and status 2, and leave every file as it was?"""

import re

import pytest

COMMANDS = {
    "run": "run case.toml --html out.html",
    "compare": "compare case.toml --vs stages=1 -o out.csv",
    "sweep": "sweep case.toml --stages 1:2 -o out.csv",
    "tune": "tune case.toml -o out.csv",
    "workload": "workload cases.csv -o out.csv",
    "predict": "predict cases.csv -o out.csv",
    "validate": "validate times.csv -o out.csv",
    "calibrate": "calibrate times.csv --free launch_us=0:3 -o out.toml",
}
MISTAKES = {
    "--tile-m 0": "tile_m = '?0",
    "--tile-m -8": "tile_m = '?-8",
    "--tile-m 1.5": "tile_m = '?1.5.*whole number",
    "--arch tay": "Did you mean 'toy'",
    "--arch gone.toml": "Cannot read gone.toml",
    "--arch cut.toml": "cut.toml is not valid TOML",
    "--arch circle.toml": "circular",
    "--arch stalled.toml": "bytes_per_cycle = nan",
    "--kernel simpel": "Did you mean 'simple'",
    "--kernel triton-tma": "does not run on",
    "--dtype f17": "Unknown type 'f17'",
    "--dtype mxfp4": "cannot multiply mxfp4",
    "--beta 2": "has no beta",
    "--stagse 2": "Did you mean 'stages'",
    "--set corse=2": "Did you mean 'cores'",
    "--set dram.bytes_per_cycle=0": "bytes_per_cycle = '?0",
    "--set clock_mhz=1e-300": "from 1e-06 to",
    "--set cores=2,clock_mhz=3": "a --set of its own",
    "--hepl": "Did you mean --help",
    "-m 3": "two hyphens: --m",
    "--runner torch": "an option of measure",
}


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def refusal(cli, folder, line):
    before = contents(folder)
    outcome = cli(*line.split(), *([] if "--arch" in line else ["--arch", "chip.toml"]))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), line
    assert len(outcome.err) < 900
    assert contents(folder) == before
    return outcome.err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistaken_value(cli, folder, command):
    for flags, message in MISTAKES.items():
        assert re.search(message, refusal(cli, folder, f"{COMMANDS[command]} {flags}")), flags


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_that_cannot_be_written_or_is_an_input(cli, folder, command):
    (folder / "taken.toml").mkdir()
    (folder / "loop.toml").symlink_to("loop.toml")
    (folder / "link.toml").symlink_to("base.toml")
    line = COMMANDS[command].rpartition(" ")[0]
    unwritable = ["gone/out.toml", "taken.toml", "loop.toml", "a" * 300 + ".toml"]
    for output in [*unwritable, line.split()[1], "chip.toml", "base.toml", "link.toml"]:
        assert "Cannot write" in refusal(cli, folder, f"{line} {output}"), output


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_or_endless_input(cli, folder, command):
    name, _, rest = COMMANDS[command].split(" ", 2)
    assert "Cannot read ~nobody-here/gone" in refusal(cli, folder, f"{name} ~nobody-here/gone {rest}")
    assert "larger than the limit" in refusal(cli, folder, f"{name} /dev/zero {rest}")


def test_an_arch_given_as_the_scenario(cli, folder):
    assert "--arch base.toml" in refusal(cli, folder, "run base.toml")


def test_a_flag_that_suits_some_rows_stops_only_the_others(cli, folder):
    (folder / "mixed.csv").write_text("arch,m,n,k\ntoy,64,64,64\nh100-sxm,64,64,64\n")
    outcome = cli("predict", "mixed.csv", "--kernel", "triton-tma")
    assert outcome.status == 1 and "Predicted 1 row; 1 could not run" in outcome.out
