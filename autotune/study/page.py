"""Renders findings as one HTML file, which needs no network and no script."""

import base64

import jinja2

from autotune.backends.device import Device
from autotune.paths import resource
from autotune.study.charts import draw
from autotune.study.findings import Findings, Picture, Table


def page(findings: Findings, device: Device | None, command: str) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _data_url
    environment.tests["table"] = lambda part: isinstance(part, Table)
    text = environment.get_template("report/page.j2").render(findings=findings, device=device, command=command)
    return text.encode(errors="backslashreplace")


def _data_url(chart: Picture) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(draw(chart, "svg")).decode()
