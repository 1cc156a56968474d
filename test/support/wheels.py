"""What must hold of the wheel for each architecture."""

import sys

from harness import call


def check_tag(wheel, machine):
    tag = f"manylinux_2_34_{machine}"
    assert wheel.name.endswith(f"-py3-none-{tag}.whl")
    report = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    assert f'is consistent with the following platform tag: "{tag}"' in report
