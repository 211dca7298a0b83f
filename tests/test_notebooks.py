"""The example notebooks: execution at reduced length, and their stored outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_PATHS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

pytestmark = pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)


@pytest.mark.manual
def test_notebook_executes_at_reduced_length(path, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTMCMC_NOTEBOOK", "short")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()


def test_notebook_is_stored_executed_and_without_local_paths(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error"
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(?<![\w/])/\w+/[\w.-]+", text)
