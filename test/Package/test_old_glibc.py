"""The functions that let the programs start on glibc 2.34."""

from harness import ROOT, call

PROGRAM = """
#include <cstdio>
#include <cstdlib>
#include <vector>

int main() {
  try {
    return std::vector<int>().at(0);
  } catch (const std::exception &) {
    std::printf("caught %d", arc4random() != arc4random() || arc4random() != arc4random());
  }
}
"""


def test_they_unwind_and_draw_in_place_of_glibcs(tmp_path):
    (tmp_path / "main.cpp").write_text(PROGRAM)
    call("clang-22", "-D_GNU_SOURCE", "-c", ROOT / "tools/old-glibc/functions.c", cwd=tmp_path)
    static = "-static-libstdc++", "-static-libgcc", "-fuse-ld=lld"
    call("clang++-22", *static, "main.cpp", "functions.o", cwd=tmp_path)
    assert call(tmp_path / "a.out").stdout == "caught 1"
    versions = call("readelf", "--version-info", tmp_path / "a.out").stdout
    assert "GLIBC_2.35" not in versions and "GLIBC_2.36" not in versions
