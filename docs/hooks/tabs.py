"""Show a Python block, and the shell block that follows it, as two tabs.

The pages stay plain Markdown, so they also read well in the repository.
"""

import re
from textwrap import indent
from typing import Any

_BODY = r"(?:(?!```).*\n)*```\n"
_PAIR = re.compile(rf"^(```python\n{_BODY})\n(```bash\n{_BODY})", re.MULTILINE)


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _PAIR.sub(lambda pair: _tab("Python", pair[1]) + _tab("Shell", pair[2]), markdown)


def _tab(title: str, block: str) -> str:
    return f'=== "{title}"\n\n{indent(block, "    ")}\n'
