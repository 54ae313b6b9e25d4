"""Run the manual's examples, and write their output and their pictures into it.

python -m benchmarks.manual [PAGE ...]

An example's output goes into the `text` block that follows it. If the picture images/PAGE.png
follows, that is the figure which the example made. `tests/test_docs.py` runs the same examples,
and compares what they print with those blocks.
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
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_LINES = r"(?:(?!```).*\n)*"  # Up to the fence that ends a block.
EXAMPLE = re.compile(
    rf"^(?P<example>```(?P<language>python|sh)\n(?P<code>{_LINES})```\n)"
    rf"(?:\n```text\n(?P<output>{_LINES})```\n)?"
    r"(?P<picture>\n!\[.*\]\(images/(?P<name>\w+)\.png\))?",
    re.M,
)


def shrunk(source, target):
    """A palette makes the file a third of the size."""
    Image.open(source).convert("RGB").quantize(256).save(target, optimize=True)


def is_run(example):
    """Python always is. A shell command is only if the page shows its output."""
    return example["language"] == "python" or example["output"] is not None


def arguments_of(example):
    """The words of a shell command after `jaxinfer`."""
    return shlex.split(example["code"])[1:]


def printed_by(example, page, names):
    """Run a match of `EXAMPLE` among the `names` that the page's earlier ones have made."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if example["language"] == "sh":
            cli.main(arguments_of(example))
        else:
            # With these empty lines, a traceback gives the line of the page.
            above = "\n" * example.string.count("\n", 0, example.start("code"))
            exec(compile(above + example["code"], page, "exec"), names)
    return "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())


def refresh(page):
    names, text = {"__name__": "__main__"}, page.read_text(encoding="utf-8")
    last = max((m.end() for m in EXAMPLE.finditer(text) if m["output"] or m["picture"]), default=0)

    def refreshed(example):
        if example.start() > last or not is_run(example):
            return example[0]
        printed = printed_by(example, page, names)
        if example["language"] == "sh":
            Path(arguments_of(example)[-1]).replace("figure.png")
        if pyplot.get_fignums():
            pyplot.gcf().savefig("figure.png", dpi=80)
            pyplot.close("all")
        if example["name"] == page.stem:
            shrunk("figure.png", page.parent / "images" / f"{page.stem}.png")
        output = "" if example["output"] is None else f"\n```text\n{printed}```\n"
        return example["example"] + output + (example["picture"] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(refreshed, text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    for page in PAGES:
        if page.stem in sys.argv[1:] or not sys.argv[1:]:
            refresh(page)
