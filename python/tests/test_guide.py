import pathlib
import re

from helpers import run_script

GUIDE = pathlib.Path(__file__).resolve().parents[2] / "docs/guides/python.md"


def test_guide_prints_its_stated_output():
    program, expected = re.findall(r"```(?:python|text)\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    assert run_script(program).stdout == expected
