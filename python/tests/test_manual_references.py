"""What the manual names exists: pages, headings, files, make targets, flags and variables."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, prose

import ranvier as rv

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FOLDERS = (
    "bench",
    "cmake",
    "examples",
    "include",
    "integrations",
    "python",
    "src",
    "tests",
    "tools",
)


def code_in(page):
    """The lines of its shell blocks, and its inline code."""
    shell = [each.code for each in blocks("sh", "console") if each.page == page]
    lines = "".join(shell).replace("\\\n", " ").splitlines()
    inline = re.findall(r"`([^`]+)`", prose(page))
    return [
        " ".join(each.partition(" # ")[0].split()).removeprefix("$ ") for each in lines + inline
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@cache
def make_targets():
    phony = re.findall(r"^\.PHONY:((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["testPresets"]
    emulated = [
        each["name"].replace("arm-", "emulate-") for each in presets if "arm-" in each["name"]
    ]
    return {*" ".join(phony).split(), *emulated}


@cache
def project_variables():
    files = [ROOT / "CMakeLists.txt", ROOT / "Makefile"]
    files += [each for folder in FOLDERS for each in (ROOT / folder).rglob("*") if each.is_file()]
    return {
        name.decode() for each in files for name in re.findall(rb"RANVIER_\w+", each.read_bytes())
    }


@cache
def flags_of(program):
    """A script's flags are read from its source, since starting it would import PyTorch."""
    if program == "ranvier-bench":
        path = Path(rv._core.__file__).parents[2] / "bench" / program
        if not path.exists():
            pytest.skip("needs a build of ranvier-bench")
        text = subprocess.check_output([path, "--help"], text=True)
    else:
        source = "python/ranvier/_command/__init__.py" if program == "ranvier" else program
        text = (ROOT / source).read_text()
    return set(re.findall(r"--\w[\w-]*", text))


@each_page
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no such heading"


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in prose(readme)] == []


@each_page
def test_files_targets_and_names(page):
    for code in code_in(page):
        for path in re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.*<>-]*", code):
            assert any(ROOT.glob(re.sub("<.*>", "*", path).rstrip("/"))), path
        for target in re.findall(r"(?:^| )make ([a-z][\w-]*)", code):
            assert target in make_targets()
        assert set(re.findall(r"RANVIER_\w+", code)) <= project_variables(), code
        for name in re.findall(r"\brv\.(\w+)", code):
            assert hasattr(rv, name)


@each_page
def test_flags(page):
    programs = (
        r"(?:^| )(ranvier-bench|ranvier(?= compare| info)|(?:tools|tests|examples)/\S+\.(?:py|sh))"
    )
    for code in code_in(page):
        if found := re.search(programs + "(.*)", code):
            assert set(re.findall(r" (--\w[\w-]*)", found[2])) <= flags_of(found[1]), code
