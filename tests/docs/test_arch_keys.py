import runpy

from manual import ROOT


def test_the_reference_of_arch_keys_is_that_of_the_schema():
    script = runpy.run_path(str(ROOT / "docs/arch_keys.py"))
    assert script["PAGE"].read_text("utf-8") == script["current_page"](), "Run `python docs/arch_keys.py`."
