"""Finds the examples in a page of the manual, and runs them in order as a reader would."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from stannite.cli import app

CLONE = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [CLONE / "README.md", *sorted(CLONE.glob("docs/*.md"))]
}

_FILE = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```', re.MULTILINE | re.DOTALL)
_EXAMPLE = re.compile(
    r"(?P<excuse><!-- not run: [^\n]+ -->\s+)?^```(?P<language>python|sh)\n(?P<code>.*?)^```"
    r"|^<!-- run the last column -->\s+(?P<table>(?:\|[^\n]*\n)+)",
    re.MULTILINE | re.DOTALL,
)


def last_column(table):
    return [cell.replace("\\|", "|") for cell in re.findall(r" \| `([^`]*)` \|$", table, re.MULTILINE)]


def examples_of(page):
    """Each with its language. They run on the CPU, whatever they say."""
    for found in _EXAMPLE.finditer(re.sub(r'(device(?:="| ))gpu', r"\1cpu", PAGES[page])):
        if found["table"]:
            cells = last_column(found["table"])
            assert len(cells) == found["table"].count("\n") - 2, "each last cell is one piece of code"
            yield from (("python", cell) for cell in cells)
        elif not found["excuse"]:
            yield found["language"], found["code"]


def run_page(page):
    """In the current folder, which first gets every file that the manual shows. Returns the names defined."""
    for name, content in _FILE.findall("".join(PAGES.values())):
        Path(name).write_text(content, encoding="utf-8")
    names = {"__name__": "__main__"}
    for language, code in examples_of(page):
        if language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                _run_command(shlex.split(line, comments=True))
    return names


def _run_command(words):
    match words:
        case ["uv", "run", "pytest", *_]:
            pass  # it is what runs now
        case ["uv", "run", *command]:
            with contextlib.chdir(CLONE):
                _run_command(command)
        case ["stannite", *arguments, ">", _] | ["stannite", *arguments]:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        case ["python", *arguments]:
            subprocess.run([sys.executable, *arguments], check=True)
        case _:
            assert not words, f"`{words[0]}` needs <!-- not run: why --> above its block"
