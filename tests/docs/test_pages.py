"""What can be checked of the manual without running it."""

import re

import make_reference
import pytest
import typer
from papers import run as papers
from papers import tables
from support.internals import sweep_cells
from support.pages import PAGES, blocks, commands
from support.runs import FAST, ROOT, contents

from fu_flower.cli.commands import app
from fu_flower.federation.protocol import specs
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.settings import gather, validate
from fu_flower.strategies.registry import all_fields


@pytest.mark.parametrize("name", make_reference.FILES)
def test_what_is_made_from_the_code_is_current(name):
    assert (ROOT / name).read_text("utf-8") == make_reference.FILES[name](), "run `make reference`"


def test_the_papers_page_shows_every_presets_result_files():
    assert tables.PAGE.read_text("utf-8") == tables.page(), "run `make reference`"
    for name in papers.presets("small").keys() - {papers.PICTURE}:
        assert f"<!-- {name} -->" in tables.page()
        assert (tables.RESULTS / "small" / f"{name}.csv").exists()


@pytest.mark.parametrize("form", papers.FORMS)
def test_every_preset_of_the_papers_is_valid(form, monkeypatch):
    monkeypatch.setattr(Pretrained, "check", lambda self: None)  # It would ask the Hub.
    assert papers.presets("small").keys() <= papers.presets("full").keys()
    for name, path in papers.presets(form).items():
        is_grid = name != papers.PICTURE
        grid = [cell.settings for cell in sweep_cells(path)] if is_grid else []
        for settings in grid or [validate(gather(path, None))]:
            assert (settings.data.limit is None) == (form == "full"), name
            assert settings.data.source != "digits", name


def test_reproducing_prints_the_time_and_the_table_and_ships_nothing(tmp_path, capsys):
    shipped, values = contents(tables.RESULTS), dict(FAST)
    values |= {"data.source": "digits", "sweep.data.source": ["digits"], "sweep.seeds": [0]}
    values |= {"sweep.data.concentration": [0.1], "sweep.methods": ["zerofu"]}
    values |= {"sweep.zerofu.recipe": ["literal"]}
    for key in ("forget.method", "data.source", "data.concentration"):
        del values[key]
    papers.main([str(tmp_path), "small", "zerofu/table-1"], values)
    printed = capsys.readouterr().out
    assert re.search(r"1 of 1 cell left, with 4 rounds.* about \d", printed)
    assert "| mnist 0.01 | paper | 98/100 |" in printed
    assert "| digits 0.1 | small |" in printed
    assert contents(tables.RESULTS) == shipped
    papers.main([str(tmp_path), "small", "zerofu/table-1"], values)
    assert "0 of 1 cell left." in capsys.readouterr().out


def links(page):
    """Return the file and the anchor of each relative link on a page."""
    source = ROOT / page
    matches = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(source))
    return [((source.parent / path).resolve() if path else source, part) for path, part in matches]


def prose(path):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", path.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_type_of_message_is_documented():
    page = (ROOT / make_reference.MESSAGES).read_text("utf-8")
    declared = {spec.name for spec in vars(specs).values() if isinstance(spec, specs.MessageSpec)}
    assert set(re.findall(r"(?m)^\| `(\w+\.\w+)` \|", page)) == declared


def test_the_index_lists_every_page():
    listed = {target for target, _ in links("docs/README.md")} | {ROOT / "docs/README.md"}
    assert set(ROOT.glob("docs/**/*.md")) <= listed


def test_the_pages_that_the_source_names_exist():
    folders = ("fu_flower", "strategies", "clients", "examples", "experiments")
    files = (f for top in folders for f in (ROOT / top).rglob("*") if f.suffix in (".py", ".toml"))
    named = {page for f in files for page in re.findall(r"docs/[\w/-]+\.md", f.read_text("utf-8"))}
    assert named
    assert named <= set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse(page):
    for words in (words for _, block in blocks(page) for words in commands(block)):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        if page != "docs/reference/commands.md":
            keys = {word.partition("=")[0] for word in words if "=" in word}
            assert keys <= {*all_fields(), "sweep.seeds", "random-labels.lr"}
            command.make_context("fu", words)
