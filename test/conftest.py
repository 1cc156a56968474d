import pytest

pytest.register_assert_rewrite("harness")

from harness import ALL_TARGETS, BIN, EMULATED, TARGETS, call  # noqa: E402


def describe(name):
    return name + "-emulated" * (name in EMULATED)


@pytest.fixture(params=TARGETS, ids=describe)
def target(request):
    return request.param


@pytest.fixture(params=ALL_TARGETS, ids=describe)
def product_target(request):
    return request.param


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of an installation."""
    prefix = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BIN.parent, "--prefix", prefix)
    return prefix


def pytest_terminal_summary(terminalreporter):
    if EMULATED:
        terminalreporter.write_line(f"This processor lacks {', '.join(EMULATED)}: used --emulate")
