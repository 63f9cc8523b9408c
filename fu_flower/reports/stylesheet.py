"""Holds the page's style sheet. It is a module because Flower's app bundle keeps only those."""

STYLESHEET = """
:root { --ink: #1c2430; --grey: #5b6573; --rule: #dde2e8; --wash: #f4f6f9; --link: #005c91; }
* { box-sizing: border-box; }
html { color-scheme: only light; background: #fff; print-color-adjust: exact; }
body { max-width: 60rem; margin: 0 auto; padding: 1.2rem 1rem 2.5rem; color: var(--ink);
  font: 1rem/1.5 system-ui, -apple-system, "Segoe UI", Roboto, Arial, sans-serif;
  font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: clamp(1.5rem, 5vw, 1.8rem); line-height: 1.2; }
h2 { margin: 3rem 0 .6rem; padding-top: 1rem; border-top: 2px solid; font-size: 1.35rem; }
h3 { margin: 1.8rem 0 .4rem; font-size: 1.05rem; }
h4 { margin: 0; font-size: .92rem; }
p, ul { max-width: 47rem; margin: .6rem 0; }
ul { padding-left: 1.2rem; }
li { margin: .25rem 0; }
a { color: var(--link); }
small { color: var(--grey); font-size: .78rem; }
code, pre { font-family: ui-monospace, Menlo, Consolas, "Liberation Mono", monospace; }
code { font-size: .9em; }
pre { padding: .9rem 1rem; border-radius: 6px; background: var(--wash); font-size: .85rem;
  white-space: pre-wrap; }
.kicker, .setting { max-width: none; margin: 0; color: var(--grey); font-size: .92rem; }
.kicker { font-weight: 600; }
footer { margin-top: 3rem; padding-top: 1rem; border-top: 1px solid var(--rule);
  color: var(--grey); font-size: .82rem; }
nav { display: none; }

.forgotten, .within { --tone: #00664d; --tint: #eaf6f1; }
.not-forgotten, .damaged, .beyond { --tone: #a63d00; --tint: #fdf0e8; }
.inconclusive, .unsure, .warning { --tone: #755600; --tint: #fdf7e3; }
.none { --tone: var(--grey); --tint: var(--wash); }
#verdict h2 { position: absolute; clip-path: inset(50%); }
#verdict { display: grid; grid-template-columns: minmax(0, 5fr) minmax(0, 6fr); gap: .9rem 2rem;
  margin-top: .8rem; font-size: .9rem; line-height: 1.4; }
#verdict > * { grid-column: 1 / -1; max-width: none; margin: 0; }
#verdict > .brief { grid-column: auto; }
#verdict h3 { margin: 0 0 .2rem; font-size: 1rem; }
#verdict .warning { padding: .3rem .7rem; }
.brief dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .1rem .8rem;
  margin: 0; }
.brief dt { color: var(--grey); }
.brief dd { margin: 0; }
.verdict { padding: .7rem 1.1rem; border: 1px solid var(--tone); border-radius: 8px;
  background: var(--tint); }
.headline { display: flex; flex-wrap: wrap; align-items: center; gap: .1rem .65rem; margin: 0; }
.headline strong { color: var(--tone); font-size: 1.6rem; line-height: 1.2; }
.sign { width: 1.9rem; border-radius: 50%; background: var(--tone); color: #fff;
  font-weight: 700; line-height: 1.9rem; text-align: center; }
.of { color: var(--grey); }
.meaning, .canaries { max-width: none; margin: .3rem 0 0; }
.meaning { font-size: 1rem; }
.verdict + .verdict { padding-block: .45rem; }
.verdict + .verdict strong { font-size: 1.15rem; }
.verdict + .verdict .sign { width: 1.4rem; line-height: 1.4rem; }
.verdict + .verdict .meaning { font-size: inherit; }
.plot { margin: 0 20px; }
.value { position: relative; left: var(--at); width: fit-content; max-width: 100%;
  margin: .1rem 0; transform: translateX(calc(var(--at) * -1)); }
.axis { display: block; width: 100%; height: 30px; }
.axis, .axis svg { overflow: visible; }
.zone { stroke: #cdeadf; stroke-width: 30px; }
.anchor { stroke: var(--ink); }
.anchors { display: grid; margin-top: .2rem; font-size: .82rem; line-height: 1.25; }
.anchors span { position: relative; left: var(--at); grid-area: 1 / 1; width: 34%;
  transform: translateX(-50%); text-align: center; }
.anchors span:first-child { width: max-content; color: var(--grey); }
.anchors b { display: block; }
.trace figcaption, .terms { max-width: none; margin: .3rem 0 0; color: var(--grey);
  font-size: .82rem; font-weight: 400; }
.no-picture { padding: .6rem 1.1rem; border-radius: 8px; background: var(--wash); }
.caveats ul { max-width: none; margin: 0; }
.caveats li { margin: 0; }
.caveats .warning { margin: .3rem 0; font-size: .82rem; font-weight: 400; }
.limit::marker { color: #a63d00; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr));
  gap: .8rem 1rem; margin: 1rem 0 0; padding-top: .9rem; border-top: 1px solid #0002; }
.figures div { display: grid; grid-row: span 2; grid-template-rows: subgrid; gap: 0; }
.figures dt { font-size: .85rem; }
.figures dd { margin: 0; }
.figures b { display: block; font-size: 1.5rem; line-height: 1.3; }
.figures small { display: block; white-space: pre-line; }
.warning { max-width: none; padding: .6rem 1rem; border: 2px dashed var(--tone); font-weight: 600; }
.absent { max-width: none; color: var(--grey); font-size: .88rem; }
.absent b { font-weight: 600; }

.gauge { display: grid; grid-template-columns: minmax(0, 4fr) minmax(0, 8fr); gap: .3rem 1.5rem;
  padding: .65rem 0 .35rem; border-top: 1px solid var(--rule); }
.about p { margin: .1rem 0; color: var(--grey); font-size: .8rem; line-height: 1.35; }
.about .outcome { display: inline-block; margin-top: .25rem; padding: .1rem .5rem;
  border-radius: 1rem; background: var(--tint); color: var(--tone); font-weight: 600; }
.readings { display: grid; grid-template-columns: 7.5rem 4.2rem 7rem minmax(0, 1fr); gap: 0 .6rem;
  align-content: start; align-items: center; padding-right: 6px; font-size: .88rem; }
.readings b { font-weight: 600; text-align: right; }
.who { padding-left: 1.15rem; line-height: 1.2; text-indent: -1.15rem; }
.key { width: .8rem; height: .8rem; margin-right: .35rem; vertical-align: -.08em; }
.scale { width: 100%; height: 22px; }
.scale, .scale svg { overflow: visible; }
.track { stroke: var(--rule); }
.band { stroke: #dbe1e9; stroke-width: 22px; }
.edge { stroke: #b4bdc9; }
.ends { display: flex; grid-column: -2; justify-content: space-between; font-size: .7rem; }

.charts { display: flex; flex-wrap: wrap; gap: 0 1.2rem; }
figure { min-width: 0; margin: .8rem 0; }
.charts figure { flex: 1 1 calc(var(--inches) * 5.4rem); max-width: calc(var(--inches) * 7rem); }
.charts svg { display: block; width: 100%; min-width: calc(var(--inches) * 4.6rem); height: auto;
  stroke-linejoin: round; }
.charts text { font-family: inherit !important; }
figcaption { margin-bottom: .2rem; font-size: .92rem; font-weight: 600; }
img { display: block; width: 100%; max-width: 44rem; max-height: 56rem; object-fit: contain;
  object-position: left; image-rendering: pixelated; }
.files { font-size: .75rem; font-weight: 400; white-space: nowrap; }
.files a { margin-left: .3rem; }

details, .export { max-width: none; margin: .5rem 0; font-size: .9rem; }
summary { cursor: pointer; }
.scroll { overflow-x: auto; }
table { margin: .3rem 0; border-collapse: collapse; font-size: .88rem; }
th, td { max-width: 30rem; padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid var(--rule);
  font-weight: 400; text-align: left; vertical-align: top; overflow-wrap: break-word; }
thead th { border-bottom-color: var(--ink); font-weight: 600; vertical-align: bottom; }
.n { text-align: right; }
td.n { white-space: nowrap; }
.facts { width: 100%; table-layout: fixed; }
.facts th { width: 33%; color: var(--grey); }
.verdicts td:nth-child(5) { min-width: 16rem; }
.verdicts td:nth-child(6) { min-width: 9rem; font-size: .75rem; overflow-wrap: anywhere; }

@media print, (min-width: 56rem) {
  section:has(> .lone) { display: grid; grid-template-columns: minmax(0, 4fr) minmax(0, 8fr);
    column-gap: 1.5rem; }
  section:has(> .lone) > :not(.plain, .lone) { grid-column: 1 / -1; }
}
@media screen and (min-width: 80rem) {
  body { max-width: 78rem; padding-left: 15rem; }
  nav { position: fixed; top: 1.2rem; display: grid; gap: .4rem; width: 13rem;
    margin-left: -14rem; font-size: .85rem; }
  nav b { margin-top: .6rem; font-weight: 600; }
  nav a { color: var(--grey); text-decoration: none; }
  nav a:hover { color: var(--link); text-decoration: underline; }
}
@media screen and (max-width: 50rem) {
  #verdict > .brief { grid-column: 1 / -1; }
  #verdict > .warning, .verdict { order: -1; }
  .gauge { grid-template-columns: minmax(0, 1fr); }
}
@media screen and (max-width: 32rem) {
  .verdict { padding: .7rem .9rem; }
  .anchors { font-size: .72rem; }
  .readings { grid-template-columns: 5.6rem 3.8rem minmax(0, 1fr); }
  .readings b + small { display: none; }
}
@page { margin: 16mm 15mm; @bottom-right { content: counter(page); font: 8pt sans-serif; } }
@media print {
  html { font-size: 12px; }
  body { max-width: none; padding: 0; }
  h2 { margin-top: 2rem; }
  #verdict { gap: 1.6rem 2rem; margin-top: 1.6rem; font-size: 1rem; break-after: page; }
  #verdict:last-child { break-after: auto; }
  h2, h3, h2 + .plain, summary { break-after: avoid; }
  section:has(> .lone) > * { break-after: auto; }
  h3 + p:not(.absent) { break-after: avoid; }
  .charts { display: block; }
  .charts figure { display: inline-block; vertical-align: top; }
  .verdict, .gauge, .whole, section:has(> .lone), figure, tr, pre, p { break-inside: avoid; }
  .files, .export, details:not([open], .verdicts, .settings) { display: none; }
  details::details-content { content-visibility: visible; }
  summary { display: block; margin-top: 1.5rem; font-weight: 600; }
  .scroll { overflow: visible; }
  th, td { max-width: 20rem; padding-right: .7rem; }
  .verdicts table { font-size: .78rem; }
  .verdicts td:nth-child(5) { width: 40%; max-width: none; }
  .settings td { overflow-wrap: anywhere; }
  img { max-width: 36rem; }
  .charts svg { min-width: 0; }
  .charts figure { width: calc(var(--inches) * 6.1rem); max-width: 100%; }
  .settings .scroll { columns: 2; }
  .settings table { width: 100%; }
  .settings th, .settings td { padding-block: .1rem; }
}
"""
