"""Run the manual's examples, and write their output and their pictures into it.

python -m benchmarks.manual [PAGE ...]

An example's output goes into the `text` block that follows it. If the picture images/PAGE.png
follows, that is the figure which the example made.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

from jaxinfer import cli

ROOT = Path(__file__).parents[1].absolute()
EXAMPLE = re.compile(
    r"^(?P<example>```(?P<language>python|sh)\n(?P<code>[^`]*)```\n)(?P<output>\n```text\n[^`]*```\n)?"
    r"(?P<picture>\n!\[.*\]\(images/(?P<name>\w+)\.png\))?",
    re.M,
)


def shrunk(source, target):
    """A palette makes the file a third of the size."""
    Image.open(source).convert("RGB").quantize(256).save(target, optimize=True)


def refresh(page):
    names, text = {"__name__": "__main__"}, page.read_text(encoding="utf-8")
    last = max((m.end() for m in EXAMPLE.finditer(text) if m["output"] or m["picture"]), default=0)

    def run(found):
        if found.start() > last or (found["language"] == "sh" and not found["output"]):
            return found[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if found["language"] == "sh":
                cli.main(arguments := shlex.split(found["code"])[1:])
                Path(arguments[-1]).replace("figure.png")
            else:
                exec(found["code"], names)
        if pyplot.get_fignums():
            pyplot.gcf().savefig("figure.png", dpi=80)
            pyplot.close("all")
        if found["name"] == page.stem:
            shrunk("figure.png", page.parent / "images" / f"{page.stem}.png")
        lines = "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())
        output = f"\n```text\n{lines}```\n" if found["output"] else ""
        return found["example"] + output + (found["picture"] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(run, text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    every = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for page in every:
        if page.stem in sys.argv[1:] or not sys.argv[1:]:
            refresh(page)
