"""Every example in the manual runs: each page in order, in an empty directory.

A `python` block continues the page's one program. A block with `title="NAME"` is written to that
file. An `sh` block must succeed, line by line, except for the lines that match `SETUP_LINE`.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

from docs import build_api
from pricing.cli import main
from tests.support.processes import COMMAND, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SETUP_LINE = re.compile(
    r"^(make\b|git clone |cd polytope-pricing|(\.|source) \S+/activate"
    r"|(\S*/)?(pip install|python3? -m (venv|pip install)) ).*",
    re.MULTILINE,
)
# Shell blocks of these lines alone run in this process, which saves a second for each.
PLAIN_COMMAND = re.compile(r"pricing ([^|&;<>$`*]*?)(?: > *(\S+))?(?: +#.*)?")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_page(page):
    text, program = page.read_text(encoding="utf-8"), ModuleType("example")
    with pytest.MonkeyPatch.context() as patch:
        # Dataclasses and pickle look a class up by its module.
        patch.setitem(sys.modules, program.__name__, program)
        for block in FENCE.finditer(text):
            language, body = block[2], dedent(block[4])
            if title := re.search(r'title="(.+?)"', block[3]):
                Path(title[1]).write_text(body, encoding="utf-8")
            elif language == "python":
                padding = "\n" * text.count("\n", 0, block.start(4))
                exec(compile(padding + body, str(page), "exec"), vars(program))
            elif language == "sh":
                run_shell(SETUP_LINE.sub("", body.replace("\\\n", " ")))
            else:
                assert language in ("text", "toml", "json", "csv", "math", "mermaid"), block[0]


def run_shell(script):
    lines = [line for line in map(str.strip, script.splitlines()) if line and line[0] != "#"]
    commands = [PLAIN_COMMAND.fullmatch(line) for line in lines]
    if not all(commands):
        python = shlex.quote(sys.executable)
        names = f'python() {{ {python} "$@"; }}; pricing() {{ python -c "{COMMAND}" "$@"; }}'
        shell = ["bash", "-eo", "pipefail", "-c", f"{names}\n{script}"]
        assert subprocess.run(shell, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == 0
        return
    for command in commands:
        with (
            Path(command[2] or os.devnull).open("w", encoding="utf-8") as out,
            redirect_stdout(out),
        ):
            try:
                status = main(shlex.split(command[1]))
            except SystemExit as exit:
                status = exit.code
        assert status == 0, command[0]


@for_each_page
def test_every_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@for_each_page
def test_every_link_resolves(page):
    broken = []
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken.append(target)
    assert not broken


def read_prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "block",
    [
        "```python\nassert 1 == 2\n```",
        "```sh\npricing scenarios no-such-scenario\n```",
        "```sh\npricing scenarios no-such-scenario | cat\necho done\n```",
        "```bash\necho this language is never run\n```",
    ],
)
def test_a_broken_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"# A page\n\n{block}\n")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md")


def test_the_api_reference_matches_the_docstrings():
    assert build_api.PAGE.read_text(encoding="utf-8") == build_api.format_reference()
