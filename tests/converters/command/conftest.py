import pytest
from typer.testing import CliRunner

from converters import prototxt2torch


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(arguments, error=None):
        result = CliRunner().invoke(prototxt2torch.app, ["net.prototxt", *arguments.split()], catch_exceptions=False)
        assert result.exit_code == bool(error), result.output
        assert not error or (error in result.stderr and result.stderr.count("\n") == 1), result.stderr
        return result.stdout

    return invoke
