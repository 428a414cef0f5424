import signal

from hypothesis import settings

pytest_plugins = ["tests.support.fixtures", "tests.support.project_directories"]

# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", default="7,17", help="the fault schedules to run, such as 3,10-19")
