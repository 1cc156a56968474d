import fcntl
import os

import pytest

pytest.register_assert_rewrite("servers")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Gives the open model of a folder that `write` makes. All of pytest's workers share one."""
    import quantc
    from quantc.builder.building import build
    from quantc.builder.options import BuildOptions
    from quantc.builder.source import find_source

    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def build_once(name, write):
        built = root / f"served-{name}"
        with (root / f"served-{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built.exists():
                source = write(tmp_path_factory.mktemp(name))
                build(find_source(source), BuildOptions(weights="float"), built, print)
        return quantc.from_pretrained(built, threads=1)

    return build_once


@pytest.fixture(scope="session")
def embedder(build_once):
    from tiny_encoders import write_embedder

    return build_once("embedder", write_embedder)


@pytest.fixture(scope="session")
def reranker(build_once):
    from tiny_encoders import write_reranker

    return build_once("reranker", write_reranker)


@pytest.fixture(scope="session")
def transcriber(build_once):
    from tiny_speech import write_whisper

    return build_once("transcriber", write_whisper)


@pytest.fixture(scope="session")
def text_generator(build_once):
    from tiny_decoders import write_decoder

    return build_once("generator", write_decoder)
