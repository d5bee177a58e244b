import pytest

from pacbayes_sklearn._cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command on a file with this content. Gives the exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, content, options=""):
        if content is not None:
            content = content.encode() if isinstance(content, str) else content
            (tmp_path / "in").write_bytes(content)
        status = main([*command.split(), "in", *options.split()])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run
