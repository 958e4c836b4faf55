"""Installs simgemm outside the checkout, and runs the README's examples there.

    python tests/installs.py wheel sdist git --dependencies newest oldest

The examples run without a display, from a read-only environment, and never as the superuser, whom
permissions would not stop. `git` installs the last commit, not the working tree.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from manual import ROOT, blocks

SHIPPED = {
    "simgemm": ".",
    **{name: f"data/{name}" for name in ("archs", "scenarios", "measurements", "docs/lessons")},
}
# What the README's examples leave unused: the page's files, loky, the measurements and scipy.
MORE_COMMANDS = [
    "simgemm run catlass-basic --html report.html",
    "simgemm sweep --arch ascend-910b1 --m 16:6400:16 --n 4096 --k 4096 --jobs 2 -o grid.csv",
    "simgemm validate --arch ascend-910b3 -o measured.csv",
    "simgemm calibrate measured.csv --free launch_us=0:9 -o fitted.toml",
]
NOBODY = 65534
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}\nStatus {done.returncode} from: {shlex.join(map(str, command))}")
    return done.stdout


def python_for_user():
    """This Python, or the system's if this one lies where only the superuser may look."""
    check = "import sys, venv; sys.exit(sys.version_info < (3, 11))"
    for python in filter(None, [os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath)]):
        try:
            if subprocess.run([python, "-c", check], cwd="/", **AS_USER).returncode == 0:
                return python
        except PermissionError:
            continue
    sys.exit("There is no Python 3.11 or later that an ordinary user may run.")


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def build(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def check_files(environment):
    package = next(environment.glob("lib/*/site-packages/simgemm"))
    missing = [
        str(path.relative_to(ROOT))
        for source, target in SHIPPED.items()
        for path in (ROOT / source).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
        if not (package / target / path.relative_to(ROOT / source)).is_file()
    ]
    if missing:
        sys.exit(f"The installed package lacks {', '.join(missing)}.")


def run_examples(environment, home):
    home.mkdir()
    if AS_USER:
        os.chown(home, NOBODY, NOBODY)
    variables = {"HOME": str(home), "PATH": f"{environment}/bin:{os.defpath}"}
    options = {"cwd": home, "env": variables, **AS_USER}
    run("test", "!", "-w", next(environment.glob("lib/*/site-packages/simgemm")), **options)
    for block in blocks(ROOT / "README.md"):
        if block.language == "sh":
            # A server does not end by itself.
            run("sh", "-ec", block.text.replace("simgemm serve", "simgemm serve --help"), **options)
        elif block.language == "python":
            run("python", "-c", block.text, **options)
    if not (home / "occupancy.png").read_bytes().startswith(b"\x89PNG"):
        sys.exit("The first example drew no picture.")
    run("sh", "-ec", "\n".join(MORE_COMMANDS), **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", choices=["wheel", "sdist", "git"])
    parser.add_argument("--dependencies", nargs="+", choices=["newest", "oldest"], default=["newest"])
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        folder.chmod(0o755)
        sources = build(folder / "dist") | {"git": f"git+{ROOT.resolve().as_uri()}"}
        for age in arguments.dependencies:
            environment = folder / age
            run(python_for_user(), "-m", "venv", "--without-pip", environment)
            pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
            for source in arguments.sources:
                run(*pip, "uninstall", "--yes", "simgemm", cwd=folder)
                run(
                    *pip, "install", sources[source], *(lower_bounds() if age == "oldest" else []), cwd=folder
                )
                check_files(environment)
                run("chmod", "-R", "a-w", environment)
                run_examples(environment, folder / f"home-{age}-{source}")
                run("chmod", "-R", "u+w", environment)
                print(f"passed: {source} with the {age} dependencies", flush=True)


if __name__ == "__main__":
    main()
