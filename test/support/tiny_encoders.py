"""Writes tiny seeded embedders, rerankers and classifiers, as their own libraries save them."""

import json
import string

import torch
import transformers

import quantc
from quantc.builder import building
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source

WORDS = """a about and are as at be but by can cat do dog does for from has have how i in is it not
of on one or query that the they this to two was what when which who why will with you"""
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    # With the usual 0.02, a model gives nearly the same result for each text.
    "initializer_range": 0.1,
}


def make_tokenizer(**options):
    """WordPiece, with a few words and each letter."""
    letters = string.ascii_letters + string.digits
    special = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
    pieces = *special, *WORDS.split(), *letters, *string.punctuation, *(f"##{x}" for x in letters)
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    return transformers.BertTokenizer(vocabulary, **{"model_max_length": 48, **options})


def write_network(folder, head="AutoModel", family="bert", tokenizer=None, **config):
    """Writes a plain transformers model. `family` is its model_type."""
    tokenizer = make_tokenizer() if tokenizer is None else tokenizer
    fields = {**SIZES, "vocab_size": len(tokenizer), "pad_token_id": 0, **config}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = getattr(transformers, head).from_config(
            transformers.AutoConfig.for_model(family, **fields)
        )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_embedder(
    folder, pooling="mean", *, include_prompt=True, dense=0, options=None, **network
):
    """`dense` is the width of a Dense module. `options` are those of SentenceTransformer."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    first = modules.Transformer(str(write_network(folder, **network)))
    stack = [first, modules.Pooling(first.get_embedding_dimension(), pooling, include_prompt)]
    with torch.random.fork_rng():
        torch.manual_seed(1)
        stack += [modules.Dense(stack[-1].get_embedding_dimension(), dense)] if dense else []
    model = SentenceTransformer(modules=[*stack, modules.Normalize()], **options or {})
    model.save(str(folder), create_model_card=False)
    return folder


def write_classifier(folder, labels=("negative", "neutral", "positive"), **network):
    head = "AutoModelForSequenceClassification"
    return write_network(folder, head, id2label=dict(enumerate(labels)), **network)


def write_reranker(folder, activation="torch.nn.modules.activation.Sigmoid", **network):
    marks = {"activation_fn": activation}
    return write_classifier(folder, ["LABEL_0"], sentence_transformers=marks, **network)


def edit_json(path, **fields):
    """Sets fields of the file's object, or of the last object in its list."""
    content = json.loads(path.read_text())
    (content[-1] if isinstance(content, list) else content).update(fields)
    path.write_text(json.dumps(content))


def build(source, **options):
    """Builds the folder beside itself, and opens the result."""
    destination = source.with_name(f"{source.name}-built")
    building.build(find_source(source), BuildOptions(**options), destination, print)
    return quantc.from_pretrained(destination)
