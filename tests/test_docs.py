import re
import runpy

from toolbox import ROOT


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs/make_settings_page.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text() == page + "\n"


def test_links_lead_to_files_that_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        page.parent / link for page in pages for link in re.findall(r"\]\(([\w./]+)[#)]", page.read_text())
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


def test_the_races_two_means_follow_from_its_rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/peers")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    race, page = runpy.run_path(str(ROOT / "benchmarks/race.py")), (ROOT / "docs/benchmarks.md").read_text()
    tuned = {name for name, task in race["TASKS"].items() if task.ppo_is_tuned}
    assert tuned == runpy.run_path(str(ROOT / "benchmarks/peers/run_ppo.py"))["ZOO"].keys()

    times = "\N{MULTIPLICATION SIGN}"
    ratios = {name: re.search(rf"^\| {name}\b.*?([\d.]+){times}", page, re.M) for name in race["TASKS"]}
    means = race["means"]({name: float(found[1]) for name, found in ratios.items()})
    for text in (page, (ROOT / "README.md").read_text()):
        assert f"{means['tuned PPO']:.2f}{times}" in text
        assert re.search(rf"(is|\|) {means['untuned PPO']:.1f}{times}(\.| over four)", text)
