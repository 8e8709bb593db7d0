import re
from pathlib import Path

import pytest
from support import ROOT, TEXT

import weft

MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "examples/README.md", *MANUAL], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page: Path) -> None:
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_python_guides_model_trains() -> None:
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text())
    code = next(block for block in blocks if "weft.Model(" in block)
    exec(code.replace('data="docs"', f"data={str(TEXT)!r}, steps=1, batch=2, seq=8, threads=1"), {"weft": weft})
    assert Path("runs/mine/model/model.safetensors").exists()


def test_the_index_lists_every_page() -> None:
    assert {page.name for page in MANUAL} - set(links(ROOT / "docs/README.md")) == {"README.md"}
