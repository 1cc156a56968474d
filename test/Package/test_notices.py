"""The packages hold what `cmake --install` does, and test_packages.py checks them alike."""

from notices import check_notices


def test_all_linked_code_has_its_notice(installed):
    check_notices(installed)
