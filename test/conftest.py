import pytest

pytest.register_assert_rewrite("harness")

from harness import ALL_TARGETS, EMULATED, TARGETS  # noqa: E402


def describe(name):
    return name + "-emulated" * (name in EMULATED)


@pytest.fixture(params=TARGETS, ids=describe)
def target(request):
    return request.param


@pytest.fixture(params=ALL_TARGETS, ids=describe)
def product_target(request):
    return request.param


def pytest_terminal_summary(terminalreporter):
    if EMULATED:
        terminalreporter.write_line(f"This processor lacks {', '.join(EMULATED)}: used --emulate")
