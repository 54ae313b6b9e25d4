"""Runs the manual's examples and the notebooks as a reader would."""

import contextlib
import io
import re

from matplotlib import pyplot


def blocks(page, language):
    """Each block of code, after enough empty lines that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.S | re.M)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def run(sources, name, folder):
    """Run them in one namespace, which is returned, and draw every figure that they make."""
    names = {"__name__": "__main__"}
    pyplot.switch_backend("agg")
    try:
        with contextlib.chdir(folder):
            for source in sources:
                exec(compile(source, name, "exec"), names)
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    finally:
        pyplot.close("all")
    return names
