import pytest

pytest.register_assert_rewrite("harness")

from harness import EMULATED, TARGETS  # noqa: E402


@pytest.fixture(params=TARGETS, ids=lambda name: name + "-emulated" * (name in EMULATED))
def target(request):
    return request.param


def pytest_terminal_summary(terminalreporter):
    if EMULATED:
        terminalreporter.write_line(f"This processor lacks {', '.join(EMULATED)}: used --emulate")
