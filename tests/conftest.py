import os
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from simgemm.cli import main

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Subprocesses must test this checkout, wherever they start.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# A background job ignores Ctrl-C and so would its children, which some tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shared():
    """The third-party reference files beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference files are not beside this checkout")
    return folder
