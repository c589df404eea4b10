import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_manuals_examples_run(cuda, run_python):
    examples = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"))
    assert examples
    for example in examples:
        assert run_python(example).stderr == ""
