import pytest

_REPORT_LINES = pytest.StashKey[list]()


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seed_ranges = [part.split("-") for part in metafunc.config.getoption("seeds").split(",")]
        metafunc.parametrize(
            "seed", [seed for bounds in seed_ranges for seed in range(int(bounds[0]), int(bounds[-1]) + 1)]
        )


@pytest.fixture
def report(request):
    """A function that appends a line to the terminal summary."""
    return request.config.stash.setdefault(_REPORT_LINES, []).append


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(_REPORT_LINES, []):
        terminalreporter.write_line(line)
