import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "sharing.md"])
def test_the_manuals_examples_run(cuda, run_python, page):
    examples = re.findall(r"(?s)```python\n(.*?)```", (MANUAL / page).read_text(encoding="utf-8"))
    assert examples
    for example in examples:
        assert run_python(example).stderr == ""
