import base64
import re
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from reports.made_up import HOSTILE, edit, edit_row, made_up_run, set_trace

from fu_flower.audits.learning import audit_warning
from fu_flower.reports.write import write_report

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
    assert browser.value("document.querySelector('.meaning').getBoundingClientRect().bottom") < 640
    assert "evidence, not a proof" in browser.texts("#verdict")[0]
    assert browser.texts("#verdict .limit") == ["No backdoor was planted."]


def test_the_summary_fits_the_first_screen_with_canaries_a_limit_and_a_warning(
    browser, tmp_path, no_charts
):
    run = made_up_run(tmp_path, ticket="GDPR-2041")
    edit(tmp_path / "audit.json", lambda audit: set_trace(audit["rows"][-1], -12, "beyond"))
    edit(tmp_path / "audit.json", lambda audit: audit.update(warnings=[audit_warning("condition")]))
    edit_row(run, metrics={"canary_p": 1e-12})
    browser.open(write_report(run), 1280)
    assert browser.texts("#verdict h3, .headline strong") == [
        "What was asked",
        "What was done",
        "Not forgotten",
        "How much of the data's influence is left (the trace)",
        "What the evidence cannot show",
    ]
    assert browser.texts(".caveats .warning") == [audit_warning("condition")]
    assert browser.value("document.querySelector('#verdict').getBoundingClientRect().bottom") < 800
    assert browser.value(
        "[...document.querySelectorAll('.arrow')].map(a => a.getAttribute('x'))"
    ) == ["0%"]
    browser.open(tmp_path / "report.html", 680, "print")
    letter_page = (279.4 - 2 * 16) * 96 / 25.4
    assert (
        browser.value("document.querySelector('#verdict').getBoundingClientRect().bottom")
        < letter_page
    )


@pytest.mark.parametrize("width", [360, 1280])
def test_a_trace_stands_between_its_labelled_ends(browser, page, width):
    browser.open(page, width)
    zero, one, model = browser.value(
        """['.anchors :nth-child(2)', '.anchors :nth-child(3)', '.model polygon'].map(selector => {
            const box = document.querySelector(selector).getBoundingClientRect();
            return box.left + box.width / 2;
        })"""
    )
    assert (model - zero) / (one - zero) == pytest.approx(0.5, abs=0.01)


def test_names_stay_text(browser, page):
    browser.open(page, 1280)
    assert browser.value("document.title") == "Removal of client <b>x</b>"
    assert browser.texts("script") == []
    assert "x" not in browser.texts("b")
    assert "</title><script>document.title='run'</script>" in browser.texts(".brief dd")
    assert "<b>x</b>: 0.50" in browser.texts(".trace .value b")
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
    assert shares == pytest.approx([1 / 1.15, *[0.5 / 1.15] * 3, 0.01 / 1.15], abs=0.005)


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
