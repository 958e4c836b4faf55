"""How a result shows itself in Jupyter: its summary above its timeline."""

from base64 import b64encode
from html import escape

from simgemm.analysis.outcome import Outcome
from simgemm.views.captions import case_title
from simgemm.views.html_summary import facts_html, sections_html
from simgemm.views.plots import plot
from simgemm.views.style import figure_bytes


def notebook_html(result: Outcome) -> str:
    picture = b64encode(figure_bytes(plot(result))).decode()
    return (
        f"<div><h3>{escape(case_title(result))}</h3>{facts_html(result)}"
        f'<img alt="The pipes over time" style="max-width:100%" src="data:image/png;base64,{picture}">'
        f"<details><summary>Causes, pipes, buffers and bytes</summary>{sections_html(result)}</details></div>"
    )
