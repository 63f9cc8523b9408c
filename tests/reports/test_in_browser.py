import base64
import re
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from reports.made_up import HOSTILE

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
UNFOLD = "document.querySelectorAll('details').forEach(details => details.open = true)"


@pytest.fixture
def page(hostile):
    return hostile.path / "report.html"


def test_the_page_asks_for_nothing_but_itself(browser, page):
    browser.open(page, 1280)
    asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == []
    assert browser.value("document.querySelector('img').naturalWidth") == 96


def test_the_page_would_refuse_a_script(browser, page):
    browser.open(page, 1280)
    script = "Object.assign(document.createElement('script'), {text: 'window.ran = true'})"
    assert browser.value(f"document.body.append({script}), 'ran' in window") is False


def test_the_verdict_is_on_the_first_screen_of_a_phone(browser, page):
    browser.open(page, 360)
    assert browser.texts(".headline strong")[0] == "Not forgotten"
    assert browser.value("document.querySelector('.reason').getBoundingClientRect().bottom") < 640
    assert "evidence, not a proof" in browser.texts("#verdict")[0]
    assert browser.texts("#verdict li") == ["No backdoor was planted."]


def test_names_stay_text(browser, page):
    browser.open(page, 1280)
    assert browser.value("document.title") == "Removal of client <b>x</b>"
    assert browser.texts("script") == []
    assert "x" not in browser.texts("b")
    assert "<script>document.title='run'</script>" in browser.texts(".kicker")[0]
    assert browser.texts("#table-labels thead th") == ["Client", *HOSTILE]
    assert {*HOSTILE[:-1], "_$a^b$猫"} <= set(browser.texts("#changes svg text"))


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (1280, "screen"), (680, "print")])
def test_nothing_overflows_the_page(browser, page, width, media):
    browser.open(page, width, media)
    assert browser.value(OVERFLOW) == 0
    if media == "screen":
        browser.value(UNFOLD)
        assert browser.value(OVERFLOW) == 0


def test_a_mark_stands_at_its_value(browser, page):
    browser.open(page, 1280)
    shares = browser.value(
        """[...document.querySelector('#measures .gauge').querySelectorAll('.scale')].map(scale => {
            const whole = scale.getBoundingClientRect();
            const mark = scale.querySelector('polygon').getBoundingClientRect();
            return (mark.left + mark.width / 2 - whole.left) / whole.width;
        })"""
    )
    assert shares == pytest.approx([0.9, 0.5, 0.5, 0.5, 0.01], abs=0.005)


def test_the_links_lead_to_every_export(browser, page):
    browser.open(page, 1280)
    links = browser.value("[...document.querySelectorAll('.files a')].map(link => link.href)")
    paths = {url2pathname(urlparse(link).path) for link in links}
    assert paths == {str(path) for path in page.parent.glob("report/*")}


def test_print_unfolds_the_settings_and_drops_the_links(browser, page):
    browser.open(page, 680, "print")
    assert browser.value("document.querySelector('#table-settings').checkVisibility()")
    assert not browser.value("document.querySelector('.files').checkVisibility()")
    printed = base64.b64decode(browser.call("Page.printToPDF", pageRanges="1-2")["data"])
    assert len(re.findall(rb"/Type /Page\b", printed)) == 2
