"""Renders sections as a page. Everything is escaped but the figures and the style sheet.

The Jinja template is in this module because Flower's app bundle keeps only modules.
"""

import base64
import re
from functools import cache

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape

from fu_flower import __version__
from fu_flower.reports.blocks import Chart, Section
from fu_flower.reports.marks import ORIGINAL_MARK, REFERENCE_MARK, Mark
from fu_flower.reports.stylesheet import STYLESHEET
from fu_flower.reports.text import printable
from fu_flower.store.records import now


def render(
    title: str, kicker: str, setting: list[str], sections: list[Section], exports: bool = True
) -> str:
    """Return a page with `kicker` above its title, and the phrases of `setting` below it.

    With `exports`, its footer points to the files of its tables and figures.
    """
    page = _template().render(
        title=title,
        kicker=kicker,
        setting=setting,
        sections=sections,
        exports=exports,
        original=ORIGINAL_MARK,
        reference=REFERENCE_MARK,
        stylesheet=Markup(STYLESHEET),
        written=f"Written by fu-flower {__version__} at {now()}.",
    )
    return printable(page)


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "svg": _svg,
        "base64": lambda content: base64.b64encode(content).decode(),
        "prose": _prose,
        "corners": _corners,
    }
    return environment.from_string(_TEMPLATE)


def _svg(chart: Chart) -> Markup:
    from fu_flower.reports.drawing import as_svg  # Late, as a certificate has no chart.

    return Markup(as_svg(chart))


def _prose(text: str) -> Markup:
    """Escape a sentence, and set what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _corners(mark: Mark) -> str:
    radius = 4.5 if mark.hollow else 6.0
    return " ".join(f"{radius * x:.1f},{-radius * y:.1f}" for x, y in mark.outline)


_TEMPLATE = """\
{% set most_rows, most_columns = 120, 16 %}
{% set signs = {"forgotten": "✓", "within": "✓", "not-forgotten": "✕", "beyond": "✕",
                "damaged": "!", "inconclusive": "?", "unsure": "?", "none": "–"} %}
{% set outcomes = {"within": "Within the margin", "beyond": "Beyond the margin",
                   "unsure": "Unsure"} %}

{% macro shape(mark) -%}
<polygon points="{{ mark|corners }}" fill="{{ mark.fill }}" stroke="{{ mark.colour }}"
 stroke-width="{{ 1.5 if mark.hollow else 0.5 }}"/>
{%- endmacro %}

{% macro key(mark) -%}
<svg class="key" viewBox="-7 -7 14 14" aria-hidden="true">{{ shape(mark) }}</svg>
{%- endmacro %}

{% macro at(gauge, value) %}{{ "%.2f"|format(100 * gauge.place(value)) }}%{% endmacro %}

{% macro links(name, suffixes) -%}
<span class="files">
{% for suffix, label in suffixes.items() %}
<a href="report/{{ name }}.{{ suffix }}">{{ label }}</a>
{% endfor %}
</span>
{%- endmacro %}

{% macro scale(gauge, line) -%}
<svg class="scale" aria-hidden="true">
<line class="track" x1="0" x2="100%" y1="50%" y2="50%"/>
{% if line.band %}
<line class="band" x1="{{ at(gauge, line.band[0]) }}" x2="{{ at(gauge, line.band[1]) }}"
 y1="50%" y2="50%"/>
{% for end in line.band %}
<line class="edge" x1="{{ at(gauge, end) }}" x2="{{ at(gauge, end) }}" y1="0" y2="100%"/>
{% endfor %}
{% endif %}
{% if line.interval %}
<line x1="{{ at(gauge, line.interval[0]) }}" x2="{{ at(gauge, line.interval[1]) }}"
 y1="50%" y2="50%" stroke="{{ line.mark.colour }}" stroke-width="2"/>
{% endif %}
{% for value in line.ticks or [line.value] %}
<svg x="{{ at(gauge, value) }}" y="50%">{{ shape(line.mark) }}</svg>
{% endfor %}
</svg>
{%- endmacro %}

{% macro show_gauge(gauge) %}
<div class="gauge">
<div class="about">
<h4>{{ gauge.title }}</h4>
<p>{{ gauge.meaning|prose }}</p>
{% if gauge.outcome %}
<p class="outcome {{ gauge.outcome }}">
{{- signs[gauge.outcome] }} {{ outcomes[gauge.outcome] }}</p>
{% endif %}
</div>
<div class="readings">
{% for line in gauge.lines %}
<span class="who">{{ key(line.mark) }}{{ line.label }}</span>
<b>{{ line.text }}</b>
<small>{{ line.note }}</small>
{{ scale(gauge, line) }}
{% endfor %}
<small class="ends"><span>{{ gauge.ends[0] }}</span><span>{{ gauge.ends[1] }}</span></small>
</div>
</div>
{% endmacro %}

{% macro grid(table) %}
{% set numeric = table.numeric %}
<div class="scroll" tabindex="0" role="region" aria-label="{{ table.title }}">
<table class="{{ table.shown }}" id="table-{{ table.name }}">
{% if table.shown != "facts" %}
<thead><tr>
{% for column in table.columns[:most_columns] %}
<th scope="col"{% if numeric[loop.index0] %} class="n"{% endif %}>{{ column }}</th>
{% endfor %}
</tr></thead>
{% endif %}
<tbody>
{% for row in table.rows[:most_rows] %}
<tr><th scope="row">{{ row[0] }}</th>
{%- for cell in row[1:most_columns] -%}
<td{% if numeric[loop.index] %} class="n"{% endif %}>{{ cell }}</td>
{%- endfor %}</tr>
{% endfor %}
</tbody>
</table>
</div>
{% if table.rows|length > most_rows or table.columns|length > most_columns %}
<p class="absent">This is the start of a table of {{ "{:,}".format(table.rows|length) }} rows and
{{ "{:,}".format(table.columns|length) }} columns. The CSV file has all of it.</p>
{% endif %}
{% endmacro %}

{% macro show_table(table) %}
{% set files = links(table.name, {"csv": "CSV", "tex": "LaTeX"}) %}
{% if table.shown == "links" %}
<p class="export">{{ table.title }} {{ files }}</p>
{% elif table.shown == "folded" %}
<details class="{{ table.name }}"><summary>{{ table.title }} {{ files }}</summary>
{{ grid(table) }}</details>
{% else %}
<div class="whole"><h3>{{ table.title }} {{ files }}</h3>
{{ grid(table) }}</div>
{% endif %}
{% endmacro %}

{% macro show_verdict(block) %}
<div class="verdict {{ block.verdict }}">
<p class="headline"><span class="sign" aria-hidden="true">{{ signs[block.verdict] }}</span>
<strong>{{ block.headline }}</strong>
<span class="of">{{ block.model }}</span></p>
<p class="meaning">{{ block.meaning }}</p>
{% if block.canaries %}<p class="canaries">{{ block.canaries }}</p>{% endif %}
</div>
{% endmacro %}

{% macro show_reason(block) %}
<div class="whole"><h3>{{ key(block.mark) }}{{ block.model }}: {{ block.verdict }}</h3>
<p class="reason">{{ block.reason|prose }}</p>
{% if block.figures %}
<dl class="figures">
{% for title, value, note in block.figures %}
<div><dt>{{ title }}</dt><dd><b>{{ value }}</b><small>{{ note }}</small></dd></div>
{% endfor %}
</dl>
{% endif %}
</div>
{% endmacro %}

{% macro arrow(x, direction, mark) %}
<svg class="arrow" x="{{ x }}" y="50%"><path d="M0 0H18M12 -6L18 0L12 6" fill="none"
 transform="scale({{ direction }} 1)" stroke="{{ mark.colour }}" stroke-width="2.5"/></svg>
{% endmacro %}

{% macro trace_line(gauge, line) %}
{% set low, high = line.interval or (line.value, line.value) %}
<p class="value" style="--at: {{ at(gauge, line.value) }}"><b>{{ line.label }}: {{ line.text }}</b>
{% if line.note %}<small>({{ line.note }})</small>{% endif %}</p>
<svg class="axis" aria-hidden="true">
{% if line.band %}
<line class="zone" x1="{{ at(gauge, line.band[0]) }}" x2="{{ at(gauge, line.band[1]) }}"
 y1="50%" y2="50%"/>
{% endif %}
<line class="edge" x1="0" x2="100%" y1="50%" y2="50%"/>
{% for end in (0, 1) %}
<line class="anchor" x1="{{ at(gauge, end) }}" x2="{{ at(gauge, end) }}" y1="0" y2="110%"/>
{% endfor %}
{% for value in line.ticks %}
<svg x="{{ at(gauge, value) }}" y="78%">{{ shape(reference) }}</svg>
{% endfor %}
<svg x="{{ at(gauge, 1) }}" y="50%">{{ shape(original) }}</svg>
<line x1="{{ at(gauge, low) }}" x2="{{ at(gauge, high) }}" y1="50%" y2="50%"
 stroke="{{ line.mark.colour }}" stroke-width="4"/>
{% if low < gauge.span[0] %}{{ arrow("0%", -1, line.mark) }}{% endif %}
{% if high > gauge.span[1] %}{{ arrow("100%", 1, line.mark) }}{% endif %}
<svg class="model" x="{{ at(gauge, line.value) }}" y="50%">
<g transform="scale(1.6)">{{ shape(line.mark) }}</g></svg>
</svg>
{% endmacro %}

{% macro show_trace(gauge) %}
<figure class="trace">
<h3>{{ gauge.title }}</h3>
<div class="plot">
{% for line in gauge.lines %}{{ trace_line(gauge, line) }}{% endfor %}
<div class="anchors">
<span style="--at: 8%"><b>Below 0</b> overcorrected</span>
<span style="--at: {{ at(gauge, 0) }}"><b>0</b> as if trained without the data</span>
<span style="--at: {{ at(gauge, 1) }}"><b>1</b> as before the removal</span>
</div>
</div>
<figcaption>{{ gauge.meaning }}</figcaption>
</figure>
{% endmacro %}

{% macro show(block) %}
{% set kind = block|kind %}
{% if kind == "VerdictCard" %}
{{ show_verdict(block) }}
{% elif kind == "VerdictReason" %}
{{ show_reason(block) }}
{% elif kind == "TracePicture" %}
{{ show_trace(block) }}
{% elif kind == "Facts" %}
<div class="brief"><h3>{{ block.title }}</h3>
<dl>{% for label, text in block.items %}<dt>{{ label }}</dt><dd>{{ text }}</dd>{% endfor %}</dl>
</div>
{% elif kind == "Caveats" %}
<div class="caveats"><h3>{{ block.title }}</h3>
{% for text in block.warnings %}<p class="warning">{{ text|prose }}</p>{% endfor %}
<ul>
{% for text in block.limits %}<li class="limit">{{ text|prose }}</li>{% endfor %}
{% for text in block.general %}<li>{{ text }}</li>{% endfor %}
</ul>
{% if block.terms %}<p class="terms">{{ block.terms }}</p>{% endif %}
</div>
{% elif kind == "Table" %}
{{ show_table(block) }}
{% elif kind == "Command" %}
<pre>{{ block.text }}</pre>
{% elif kind == "Note" and block.points %}
<div class="whole"><h3>{{ block.text }}</h3>
<ul>{% for point in block.points %}<li>{{ point|prose }}</li>{% endfor %}</ul></div>
{% elif kind == "Note" %}
<p class="{{ block.tone }}">{{ block.text|prose }}</p>
{% elif kind == "ModelTests" %}
<h3>{{ key(block.mark) }}{{ block.model }}</h3>
{% if block.remark %}<p>{{ block.remark }}</p>{% endif %}
{% for gauge in block.gauges %}{{ show_gauge(gauge) }}{% endfor %}
{% if block.uninformative %}
<p class="absent"><b>Tests that cannot tell the original from retraining, so that a pass means
nothing:</b> {{ block.uninformative|join("; ") }}.</p>
{% endif %}
{% elif kind == "Gauges" %}
<h3>{{ block.title }} {{ links(block.chart.name, {"pdf": "PDF"}) }}</h3>
{% for gauge in block.gauges %}{{ show_gauge(gauge) }}{% endfor %}
{% elif kind == "Picture" %}
<figure>
<figcaption>{{ block.chart.title }} {{ links(block.chart.name, {"pdf": "PDF"}) }}</figcaption>
<img alt="A sheet of generated images" src="data:image/png;base64,{{ block.png|base64 }}">
</figure>
{% else %}
{% set lone = block.charts|length == 1 and block.charts[0].size[0] < 4.5 %}
<div class="charts{{ " lone" if lone }}">
{% for chart in block.charts %}
<figure style="--inches: {{ chart.size[0] }}">
<figcaption>{{ chart.title }} {{ links(chart.name, {"pdf": "PDF"}) }}</figcaption>
<div class="scroll" role="img" aria-label="{{ chart.title }}">{{ chart|svg }}</div>
</figure>
{% endfor %}
</div>
{% endif %}
{% endmacro -%}

<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<link rel="icon" href="data:,">
<style>{{ stylesheet }}</style>
</head>
<body>
<header>
<p class="kicker">{{ kicker }}</p>
<h1>{{ title }}</h1>
<p class="setting">{{ setting|join(" · ") }}</p>
</header>
<nav aria-label="Sections">
{% for section in sections %}
<a href="#{{ section.name }}">{{ section.title }}</a>
{% if section.name == "verdict" %}<b>Technical details</b>{% endif %}
{% endfor %}
</nav>
<main>
{% for section in sections %}
<section id="{{ section.name }}">
<h2>{{ section.title }}</h2>
{% for block in section.blocks %}{{ show(block) }}{% endfor %}
</section>
{% endfor %}
</main>
<footer>{{ written }} This page stands alone.
{% if exports %} The CSV, LaTeX and PDF files are in the folder <code>report</code> beside it.
{% endif %}</footer>
</body>
</html>
"""
