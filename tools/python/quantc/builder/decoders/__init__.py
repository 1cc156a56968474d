"""From a decoder or an encoder-decoder of transformers to a folder that `--generate` takes."""
