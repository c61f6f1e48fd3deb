"""A finished report, and the two files that it is written as."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import msgspec

from clickwise.evaluation.drawing import draw
from clickwise.evaluation.sections import Section, Table
from clickwise.system.files import REPORT_FILES, staged

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    title: str
    verdict: str
    findings: Sequence[str]  # the sentences under the verdict
    notes: Sequence[str]
    summary: Table
    sections: Sequence[Section]
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Clickwise report: {self.verdict}>"

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps its styles and theirs apart."""
        return f'<iframe sandbox srcdoc="{escape(self.html(framed=True))}" width="100%" height="720"></iframe>'

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. An undefined figure is None."""
        return msgspec.json.decode(self._json())

    def table(self) -> str:
        return self.summary.plain()

    def html(self, *, framed: bool = False) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return environment.get_template("report.html").render(report=self, draw=draw, framed=framed)

    def write(self, folder: Path | str) -> None:
        """Write report.html and metrics.json, and leave the folder's other files alone."""
        contents = (self.html().encode(), msgspec.json.format(self._json()) + b"\n")
        for name, content in zip(REPORT_FILES, contents, strict=True):
            with staged(Path(folder) / name) as draft:
                draft.write_bytes(content)

    def _json(self) -> bytes:
        """msgspec writes NaN and infinity as null, so this is strict JSON. The hook takes NumPy's numbers."""
        head = {"format": FORMAT_VERSION, "title": self.title, "verdict": self.verdict}
        content = head | self.figures | {"findings": self.findings, "notes": self.notes}
        return msgspec.json.encode(content, enc_hook=lambda value: value.tolist())
