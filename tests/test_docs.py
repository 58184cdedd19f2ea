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
