"""Replies that must be JSON."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from quantc import RunError
from scripted_replies import (
    NO_CALLS,
    SPECIALS,
    MaskedError,
    Stage,
    make_byte_level,
    make_sentence_pieces,
)

ANY_OBJECT = {"type": "json_object"}
TRIP = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "Trip",
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 5, "description": "A property, not a keyword."},
        "code": {"type": "string", "pattern": "^[A-Z]{2}[0-9]$"},
        "days": {"type": "integer", "minimum": 3, "exclusiveMaximum": 12},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "maxItems": 2},
    },
    "required": ["title", "days", "stops"],
    "additionalProperties": False,
    "$defs": {"stop": {"anyOf": [{"enum": ["Tromsø", "<|end|>", "東京"]}, {"type": "null"}]}},
}


def ask_for(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


@pytest.fixture(scope="module")
def stage():
    return Stage()


@pytest.mark.parametrize("make_tokenizer", [make_byte_level, make_sentence_pieces])
def test_whatever_the_masks_allow_fits_the_schema(make_tokenizer):
    stage = Stage(make_tokenizer=make_tokenizer)
    texts = [stage.babble(seed, response_format=ask_for(TRIP)).text for seed in range(30)]
    for text in texts:
        jsonschema.validate(json.loads(text), TRIP)
    assert all(x in "".join(texts) for x in ("Tromsø", "<|end|>", "東京"))


def test_a_tokenizer_without_bytes():
    def make_unigrams(letters):
        tokenizer = Tokenizer(models.Unigram([(x, -1.0) for x in ["<unk>", "▁", *letters]], 0))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
        tokenizer.add_special_tokens(["<unk>", *SPECIALS])
        return tokenizer

    stage = Stage(make_tokenizer=lambda: make_unigrams('{}":a1'))
    assert stage.play('{"a": 1}', response_format=ANY_OBJECT).text == '{"a": 1}'
    with pytest.raises(RunError, match="no token that could come next"):
        Stage(make_tokenizer=lambda: make_unigrams("a")).babble(0, response_format=ANY_OBJECT)


@pytest.mark.parametrize("text", ["{}", '{"a":[1,2]}', '{\n    "a": {\n\t"b": "é\\n"\n    }\n}'])
def test_the_usual_layouts_pass(stage, text):
    assert stage.play(f" {text}", response_format=ANY_OBJECT).text == text


@pytest.mark.parametrize(
    "text", ["[]", "{", "{} ", "{\n\n}", "{" + " " * 40 + "}", "\n" * 9 + "{}", '{"<|turn|>": 1}']
)
def test_what_is_masked(stage, text):
    with pytest.raises(MaskedError):
        stage.play(text, response_format=ANY_OBJECT)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"properties": {"a": {"type": "null"}}}, '{"\\u0061": 1}'),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1}, "2"),
        ({"const": 1, "x-guidance": {"whitespace_pattern": ".*"}}, "2"),
    ],
)
def test_no_way_around_a_schema(stage, schema, text):
    with pytest.raises(MaskedError):
        stage.play(text, response_format=ask_for(schema))


@pytest.mark.parametrize(
    "schema", [{"const": "a\x01"}, {"const": "a\x7f"}, {"type": "string", "pattern": r"^a\x01$"}]
)
def test_control_characters_are_kept(stage, schema):
    jsonschema.validate(json.loads(stage.babble(0, response_format=ask_for(schema)).text), schema)


def test_a_model_that_thinks_first():
    ending = "{{ start }}{# </think> #}"
    stage = Stage(NO_CALLS + ending)
    play = functools.partial(stage.play, response_format=ANY_OBJECT)
    for start, script in ("", "<think>\nSo {.</think>\n\n{}"), ("<think>\n", "So {.</think>{}"):
        played = play(script, variables={"start": start})
        assert (played.reasoning, played.text) == ("So {.", "{}")
    assert play("{}").text == "{}"
    cut = play("<think>So", is_cut=True)
    assert (cut.reasoning, cut.text) == ("So", "")
    for start, script in ("", "<think>So"), ("<think></think>", "<think>So</think>{}"):
        with pytest.raises(MaskedError):
            play(script, variables={"start": start})


def nest(levels):
    return functools.reduce(lambda inner, _: {"items": inner}, range(levels), {})


def chain(links):
    steps = {f"d{x}": {"allOf": [{"$ref": f"#/$defs/d{x + 1}"}]} for x in range(links)}
    return {"$ref": "#/$defs/d0", "$defs": {**steps, f"d{links}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"items": {"uniqueItems": True}}, "schema/items/uniqueItems cannot be enforced"),
        ({"properties": {"a": {"minimun": 1}}}, "schema/properties/a/minimun cannot be"),
        ({"format": "shoe-size"}, "Unknown format: shoe-size$"),
        (
            {"oneOf": [{"type": "integer"}, {"type": "number"}]},
            "oneOf .* not supported; use anyOf$",
        ),
        ({"minProperties": 2}, "a key may repeat"),
        ({"pattern": "(?=a)"}, "look-around"),
        ({"enum": [2**53 + 1]}, "cannot be enforced exactly"),
        ({"minimum": float("nan")}, "NaN"),
        ({"const": "\udce9"}, "no valid Unicode"),
        ({"type": "strin"}, "Invalid type"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "Unsatisfiable"),
        ({"$ref": "other.json"}, "nothing is fetched"),
        ({"$ref": "#/$defs/missing"}, "cannot be enforced"),
        ("object", "must be a JSON schema"),
        (nest(100), "nested more than"),
        (nest(5000), "only what JSON can hold"),
        (chain(300), "references"),
        ({"properties": {str(x): {} for x in range(3000)}}, "2,000 parts"),
        ({"enum": list(range(10**5))}, "200,000 characters"),
        (
            {
                "allOf": [
                    {"anyOf": [{"required": [x]}, {"required": [x * 2]}]}
                    for x in "abcdefghijklmnopqrst"
                ]
            },
            "too large",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_schemas_that_are_refused(stage, schema, cause):
    with pytest.raises(RunError, match=cause):
        stage.plan(response_format=ask_for(schema))


def test_the_longest_chain_of_references_fits_a_threads_stack(stage):
    with ThreadPoolExecutor(1) as pool:
        played = pool.submit(stage.play, "null", response_format=ask_for(chain(255)))
    assert played.result().text == "null"


@pytest.mark.parametrize(
    "given", ["json", {"type": "json_schema"}, {"type": "json_object", "schema": TRIP}]
)
def test_bad_formats(stage, given):
    with pytest.raises(RunError, match="response_format must be"):
        stage.plan(response_format=given)


def test_a_grammar_is_compiled_once_and_few_are_kept():
    stage = Stage()
    assert stage.plan(response_format={"type": "text"})[1] is None
    for number in [0, 0, *range(50)]:
        stage.plan(response_format=ask_for({"const": number}))
    cache = stage.planner._compile.cache_info()
    assert (cache.misses, cache.currsize) == (50, 32)
