import json
import shlex
import shutil
from importlib.metadata import version

import pytest

import odgcn_cli


@pytest.fixture
def run(cli, files):
    paths = [files / name for name in ("before.json", "after.json", "before.json")]
    return lambda *more: cli("compare", *paths, "--gt", files / "gt.json", *more)


@pytest.mark.parametrize("options", [(), ("--metric", "AP75", "--seed", 3, "--groups", r"^(\d*?)[0-4]?\.")])
def test_each_row_is_what_eval_gives_against_the_first(run, compare, tmp_path, options):
    outcome = run("--json", tmp_path / "all.json", *options)
    compare("--json", tmp_path / "pair.json", *options)
    written, pair = (json.loads((tmp_path / name).read_text()) for name in ("all.json", "pair.json"))
    first, second, third = written["results"]
    assert (first["figures"], first["gain"]) == (pair["before"], None)
    assert (second["figures"], second["gain"], second["verdict"]) == (pair["after"], pair["gain"], "gain")
    assert third["verdict"] == "unchanged" and written["groups"] == pair["groups"] == (24 if options else 40)
    assert f"{100 * pair['gain']['low']:+.2f} to {100 * pair['gain']['high']:+.2f}" in outcome.out


def test_it_opens_with_what_to_do(run, cli, files):
    assert run().out.startswith("For AP, use after.json: it has the largest clear gain over before.json, +")
    assert run("--groups", r"^\d").out.startswith("Check on more images.")
    worse = cli("compare", files / "after.json", files / "before.json", "--gt", files / "gt.json")
    assert worse.out.startswith("Keep after.json: no other file is clearly better in AP.")


def test_names_stay_text(run, tmp_path):
    names = "[b]a_1|x[/b],<i>50% & $5\n\\input{x},\x1b[2J~^#"
    outcome = run("--names", names, "--markdown", tmp_path / "t.md", "--latex", tmp_path / "t.tex")
    assert "[b]a_1|x[/b]" in outcome.out and "\x1b" not in outcome.out
    markdown, latex = ((tmp_path / name).read_text().splitlines() for name in ("t.md", "t.tex"))
    assert markdown[2].startswith(r"| \[b\]a\_1\|x\[/b\] |")
    assert markdown[3].startswith(r"| \<i\>50% \& \$5\\n\\input{x} |")
    assert {line.replace(r"\|", "").count("|") for line in markdown[:5]} == {11}
    assert all(line.startswith("%") for line in latex[:3]) and latex[3] == r"\begin{tabular}{lrrrrrrrrr}"
    assert latex[7].startswith(r"{[}b{]}a\_1\textbar{}x{[}/b{]} &")
    assert r"50\% \& \$5\textbackslash{}n\textbackslash{}input\{x\} &" in latex[8]
    assert {line.count(" & ") for line in latex if line.endswith(r"\\")} == {9}


def test_files_of_one_name_are_told_apart(files, tmp_path):
    paths = [tmp_path / run / "predictions.json" for run in ("a", "b")]
    for path in paths:
        path.parent.mkdir()
        shutil.copy(files / "before.json", path)
    names = [result.name for result in odgcn_cli.compare(paths, gt=files / "gt.json").results]
    assert names == ["a/predictions.json", "b/predictions.json"]


def test_one_file_has_no_gain(cli, files):
    outcome = cli("compare", files / "before.json", "--gt", files / "gt.json")
    assert outcome.status == 0 and "AP50" in outcome.out and "gain" not in outcome.out


def test_bad_options(run, files):
    assert "2 name(s) for 3 file(s)" in run("--names", "a,b").err
    assert "also an input" in run("--latex", files / "after.json").err


@pytest.mark.parametrize("command", ["eval", "compare"])
def test_json_records_how_it_was_made(cli, files, tmp_path, command):
    report = tmp_path / "a b.json"
    words = [command, files / "before.json", "--gt", files / "gt.json", "--seed", 7, "--json", report]
    cli(*words)
    written = json.loads(report.read_text())
    assert shlex.split(written["command"]) == ["odgcn", *map(str, words)] and written["seed"] == 7
    assert cli("--version").out == f"odgcn {written['version']}\n" == f"odgcn {version('odgcn')}\n"
    assert odgcn_cli.evaluate(files / "before.json", gt=files / "gt.json").provenance.command is None
