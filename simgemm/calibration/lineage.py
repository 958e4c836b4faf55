"""Which arch files an arch extends."""

from pathlib import Path

from simgemm.arch import load_arch
from simgemm.arch.loading import parent_of
from simgemm.support import files


def lineage(name: str) -> list[Path]:
    """The arch's own file, then each one that it extends, in turn."""
    load_arch(name)  # Refuses a circle.
    paths = [files.locate("arch", name).resolve()]
    while parent := parent_of(paths[-1]):
        paths.append(parent.resolve())
    return paths


def name_of(path: Path) -> str:
    """What names this file as an arch: its shipped name, or else its path."""
    shipped = files.shipped("arch").get(path.stem)
    return path.stem if shipped and shipped.resolve() == path else str(path)
