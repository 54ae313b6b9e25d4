"""A plugin that reports where the suite's time goes: `pytest --slowest 20`.

It counts CPU seconds, with those of the compilers. The clock would mislead, because a test that
runs threads takes the other workers' cores. pytest's cache keeps the latest figure of every test,
which `pytest --cache-show costs` prints.
"""

import os
from collections import Counter

import pytest

_seconds = Counter()


def cpu_seconds():
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def pytest_addoption(parser):
    about = "print the N files and the N tests that take the most CPU time"
    parser.addoption("--slowest", type=int, default=0, metavar="N", help=about)
    parser.addoption(
        "--heavy", action="store_true", help="also run the tests that are marked heavy"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "heavy: takes over 20 CPU seconds, and needs --heavy")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("heavy") and not config.getoption("heavy"):
            item.add_marker(pytest.mark.skip(reason="needs --heavy"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    item.started = cpu_seconds()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    report.cpu_seconds = cpu_seconds() - item.started  # A report travels from a worker to here.
    return report


def pytest_runtest_logreport(report):
    _seconds[report.nodeid] = round(getattr(report, "cpu_seconds", 0), 2)  # A crash has none.


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "workerinput"):
        return
    if hasattr(config, "cache"):
        config.cache.set("costs", config.cache.get("costs", {}) | _seconds)
    if count := config.getoption("slowest"):
        files = Counter()
        for test, seconds in _seconds.items():
            files[test.partition("::")[0]] += seconds
        for kind, table in [("files", files), ("tests", _seconds)]:
            terminalreporter.section(f"slowest {kind}, of {table.total():.0f} CPU seconds")
            for name, seconds in table.most_common(count):
                terminalreporter.line(f"{seconds:6.1f}  {name}")
