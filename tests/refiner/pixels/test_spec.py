import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.spec import MODULES, parse_modules


@pytest.mark.parametrize(
    ("text", "modules"), [("all", MODULES), ("None", ()), ("Spatial, attribute", ("spatial", "attribute"))]
)
def test_modules_are_parsed(text, modules):
    assert parse_modules(text) == modules


@pytest.mark.parametrize("text", ["", "none,spatial", "cooccurrence"])
def test_other_words_are_refused(text):
    with pytest.raises(InputError, match="takes all, none, or some of"):
        parse_modules(text)


@pytest.mark.parametrize(("word", "modules"), [("all", MODULES), ("none", ())])
def test_train_takes_all_and_none(cli, monkeypatch, tmp_path, word, modules):
    def train(*_, **options):
        raise InputError(f"given {options['modules']}")

    monkeypatch.setattr("odgcn_cli.train", train)
    outcome = cli("train", "a.json", "--gt", "b.json", "-o", tmp_path / "m.odgcn", "--modules", word)
    assert f"given {modules}" in outcome.err
