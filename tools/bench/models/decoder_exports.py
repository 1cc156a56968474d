"""Exports decoders with GenAI's builder, quantc's, Optimum and CTranslate2, into the cache."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from onnxruntime import quantization

from common.programs import BIN, output_of
from models.onnx_export import cached

# Optimum needs an older transformers, so tools/dev gives it an environment of its own.
EXPORTER = BIN.parent / "venv-exporter/bin"


def build_with_genai(name: str, precision: str, cache: Path) -> Path:
    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            builder = "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", precision
            source = (
                "-i" if Path(name).is_dir() else "-m",
                name,
                "-c",
                scratch,
                "--extra_options",
                "hf_token=false",
            )
            output_of(sys.executable, *builder, "-o", folder, *source)

    return cached(cache / f"{Path(name).name}-genai-{precision}", build)


def export_with_quantc(name: str, cache: Path) -> Path:
    """The folder that `quantc build` would compile, in floats and with its tokenizer."""

    def export(folder: Path) -> None:
        # These take seconds to import, and a cached folder needs neither.
        import transformers

        from quantc.builder.decoders.export import export_generator

        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="float32", attn_implementation="eager"
        )
        export_generator(model, folder)
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)

    return cached(cache / f"{Path(name).name}-quantc", export)


def export_with_optimum(name: str, cache: Path, in_int8: bool = True) -> Path:
    """A folder with weights in int8, as transformers.js publishes it, or else in float."""
    export = partial(output_of, EXPORTER / "optimum-cli", "export", "onnx", "-m", name)
    in_float = partial(cached, cache / f"{Path(name).name}-optimum-float", export)

    def quantize(folder: Path) -> None:
        shutil.copytree(in_float(), folder, ignore=shutil.ignore_patterns("*.onnx*"))
        for part in "model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx":
            if (source := in_float() / part).exists():
                quantization.quantize_dynamic(
                    source, folder / part, extra_options={"EnableSubgraph": True}
                )

    return cached(cache / f"{Path(name).name}-optimum-int8", quantize) if in_int8 else in_float()


def convert_with_ctranslate2(name: str, cache: Path) -> Path:
    command = EXPORTER / "ct2-transformers-converter", "--model", name, "--quantization", "int8"
    convert = partial(output_of, *command, "--output_dir")
    return cached(cache / f"{Path(name).name}-ctranslate2", convert)
