"""Runs the manual's examples that are marked `tested`, in one empty folder, as a new user would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = ["training", "own-models", "datasets", "weights", "prediction", "api", "papers", "study"]


@pytest.mark.slow
def test_the_examples_run_and_the_demo_needs_mffl(tmp_path):
    assert {page.stem for page in ROOT.glob("docs/*.md") if " tested\n" in page.read_text()} <= set(PAGES)
    ours = ("MFFL_CACHE_DIR", "TFDS_DATA_DIR", "XLA_FLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment |= {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for page in PAGES:
        for language, code in re.findall(r"```(\w+) tested\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S):
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"{page}.md:\n{code}\n{result.stderr}"

    def accuracy(run):
        return json.loads((tmp_path / "runs" / run / "report/test/metrics.json").read_text())["accuracy"]

    assert accuracy("demo") >= 0.9 and accuracy("mine") >= 0.7
    assert accuracy("demo-no-mffl") <= accuracy("demo") - 0.15


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            if anchor and path.suffix == ".md":
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (page, anchor)


def test_each_equation_links_to_its_own_line():
    links = re.findall(r"\[([^]]+)\]\(\.\./([^)#]+)#L(\d+)\)", (ROOT / "docs/networks.md").read_text())
    assert len(links) == 13
    for number, file, line in links:
        assert (ROOT / file).read_text().splitlines()[int(line) - 1].endswith(f"# eq. {number}")
