import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs" / "frameworks.md"


@pytest.mark.parametrize("module", ["cupy", "rmm", "cuda.core"])
def test_the_manuals_example_runs(framework, run_python, module):
    framework(module)
    pattern = rf"(?s)```python\n(import {re.escape(module)}\n.*?)```"
    (example,) = re.findall(pattern, PAGE.read_text(encoding="utf-8"))
    assert run_python(example).stderr == ""
