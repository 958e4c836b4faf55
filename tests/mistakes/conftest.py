import pytest

_FILES = {
    "base.toml": 'extends = "toy"',
    "chip.toml": 'extends = "base.toml"',
    "circle.toml": 'extends = "circle.toml"',
    "stalled.toml": 'extends = "toy"\nmemory.dram.bytes_per_cycle = nan',
    "cut.toml": 'extends = "to',
    "case.toml": 'arch = "chip.toml"\nm = 64\nn = 64\nk = 64',
    "cases.csv": "m,n,k\n64,64,64\n128,64,64\n",
    "times.csv": "m,n,k,time_us\n64,64,64,2\n128,64,64,4\n128,128,64,7\n128,128,128,13\n",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a user's files in it."""
    monkeypatch.chdir(tmp_path)
    for name, text in _FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path
