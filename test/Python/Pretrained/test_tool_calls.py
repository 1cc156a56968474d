"""Calls of tools, in spellings that are learned from templates."""

import contextlib
import functools
import json

import jsonschema
import pytest
from transformers import PreTrainedTokenizerFast

from quantc import RunError
from scripted_replies import (
    NO_CALLS,
    QUESTION,
    SPECIALS,
    TURNS,
    MaskedError,
    Stage,
    make_sentence_pieces,
)

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "hours": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "unit": {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
    },
    "required": ["city"],
    "$defs": {"unit": {"enum": ["C", "F"], "type": "string"}},
}


def declare(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


TOOLS = [declare("get", WEATHER, strict=True), declare("get_time")]
OSLO = {"city": "Oslø", "days": 3}
J = json.dumps(OSLO, ensure_ascii=False)
BOTH = [("get", OSLO), ("get_time", {})]


def make_template(call, before="", between="", after="", instructions=""):
    calls = (
        "{% if m.tool_calls %}" + before + "{% for c in m.tool_calls %}{% set f = c.function %}"
        f"{call}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}{after}{{% endif %}}"
    )
    tools = "{% if tools %}<|turn|>{{ tools | tojson }}" + instructions + "<|end|>{% endif %}"
    return tools + TURNS.replace("CALLS", calls if call else "")


def write_pairs(pair, between="", order="items()"):
    loop = f"{{% for k, v in f.arguments{'.items()' if order == 'items()' else order} %}}"
    return f"{loop}{pair}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"


OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}'
SHORT_ID = "{{ raise_exception('id') if c.id | length != 9 }}"
# Each has a template, and its spelling of the two calls above.
SPELLINGS = {
    "blocks": (
        make_template("<call>" + OBJECT + "}</call>", between=" "),
        f'<call>{{"name": "get", "arguments": {J}}}</call> '
        '<call>{"name": "get_time", "arguments": {}}</call>',
    ),
    "list": (
        make_template(SHORT_ID + OBJECT + ', "id": "{{ c.id }}"}', "[CALLS] [", ", ", "]"),
        f'[CALLS] [{{"name": "get", "arguments": {J}, "id": "a1"}}, '
        '{"name": "get_time", "arguments": {}, "id": "b2"}]',
    ),
    "bare": (
        make_template('{"tool": "{{ f.name }}", "with": {{ f.arguments | tojson }}}', between=";"),
        f'{{"tool": "get", "with": {J}}};{{"tool": "get_time", "with": {{}}}}',
    ),
    "numbered, from text": (
        make_template("[CALLS]{{ f.name }}:{{ loop.index0 }}[ARGS]{{ '' + f.arguments }}"),
        f"[CALLS]get:0[ARGS]{J}[CALLS]get_time:1[ARGS]{{}}",
    ),
    "tags": (
        make_template(
            "<use={{ f.name }}>"
            + write_pairs("<arg={{ k }}> {{ v if v is string else v | tojson }} </arg>")
            + "</use>"
        ),
        "<use=get><arg=city> Oslø </arg><arg=days> 3 </arg></use><use=get_time></use>",
    ),
    "python": (
        make_template(
            "{{ f.name }}(" + write_pairs("{{ k }}={{ v | tojson }}", ", ") + ")",
            *("[CALLS][", ", ", "]"),
        ),
        '[CALLS][get(city="Oslø", days=3), get_time()]',
    ),
    "quoted by tokens": (
        make_template(
            "<call>{{ f.name }}("
            + write_pairs(
                "{{ k }}:{{ '<|q|>' + v + '<|q|>' if v is string else v }}", ",", "|dictsort"
            )
            + ")</call>"
        ),
        "<call>get(city:<|q|>Oslø<|q|>,days:3)</call><call>get_time()</call>",
    ),
    "shown by an example": (
        make_template("", instructions='Write <call>{"name": <name>, "args": <object>}</call>'),
        f'<call>{{"name": "get", "args": {J}}}</call>\n'
        '<call>{"name": "get_time", "args": {}}</call>',
    ),
    "told in words": (
        make_template("", instructions="Say [CALLS] and then a JSON list of calls."),
        f'[CALLS][{{"name": "get", "arguments": {J}}}, {{"name": "get_time", "arguments": {{}}}}]',
    ),
    "our own": (
        NO_CALLS,
        f'<tool_call>\n{{"name": "get", "arguments": {J}}}\n</tool_call>\n'
        '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>',
    ),
}
BLOCKS, TWO_BLOCKS = SPELLINGS["blocks"]
ONE_BLOCK = TWO_BLOCKS.partition("> ")[0] + ">"
each_spelling = pytest.mark.parametrize("name", SPELLINGS)


@functools.cache
def open_stage(name):
    return Stage(SPELLINGS[name][0])


def list_calls(played):
    functions = (x["function"] for x in played.tool_calls)
    return [(x["name"], json.loads(x["arguments"])) for x in functions]


def make_history(arguments=J, result="Rain."):
    function = {"name": "get", "arguments": arguments}
    call = {"id": "call_0123456789", "type": "function", "function": function}
    return [
        *QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": [{"type": "text", "text": result}]},
    ]


@each_spelling
def test_calls_in_the_models_own_spelling(name):
    template, script = SPELLINGS[name]
    for stage in open_stage(name), Stage(template, make_sentence_pieces):
        played = stage.play(f"Let me<|aside|> see.\n{script}", tools=TOOLS)
        assert (played.text, list_calls(played)) == ("Let me see.", BOTH)
        played = stage.play(script, tools=TOOLS, tool_choice="required")
        assert (played.text, list_calls(played)) == ("", BOTH)


@each_spelling
def test_whatever_the_masks_allow_is_a_valid_call(name):
    urge = {"tags": " </arg>", "quoted by tokens": "<|q|>"}.get(name, "")
    for seed in range(12):
        played = open_stage(name).babble(seed, urge, tools=TOOLS, tool_choice="required")
        assert played.tool_calls and not played.text
        for tool, arguments in list_calls(played):
            jsonschema.validate(arguments, WEATHER if tool == "get" else {"const": {}})
            assert arguments.keys() <= WEATHER["properties"].keys()


@each_spelling
def test_the_choice_of_tools_is_enforced(name):
    stage, script = open_stage(name), SPELLINGS[name][1]
    named = {"type": "function", "function": {"name": "get_time"}}
    for text, request in [
        (script.replace("get_time", "get_lost"), {}),
        (script.replace("3", "0"), {}),
        (script + " And so on.", {}),
        (script, {"parallel_tool_calls": False}),
        (script, {"tool_choice": "none"}),
        (script, {"tool_choice": named}),
        ("Hello.", {"tool_choice": "required"}),
    ]:
        with pytest.raises(MaskedError):
            stage.play(text, tools=TOOLS, **request)
    assert list_calls(stage.babble(0, tools=TOOLS, tool_choice=named)) == [("get_time", {})]
    assert stage.play("Hello.", tools=TOOLS, tool_choice="none").text == "Hello."


@each_spelling
def test_a_call_that_is_cut_off_stays_text(name):
    stage, script = open_stage(name), SPELLINGS[name][1]
    start = script[: script.index("days")]
    played = stage.play(f"So: {start}", is_cut=True, tools=TOOLS)
    shown = stage.tokenizer.decode(stage.tokenizer.encode(f"So: {start}").ids)
    assert (played.text, played.tool_calls) == (shown, [])
    played = stage.play(script[: script.index("_time")], is_cut=True, tools=TOOLS)
    assert list_calls(played) == BOTH[:1] and played.text.endswith("get")


@each_spelling
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_no_part_of_a_chat_is_dropped(name, tools):
    prompt = open_stage(name).show_prompt(make_history(), tools=tools)
    assert "Oslø" in prompt and "Rain." in prompt and "None" not in prompt
    assert ("get_time" in prompt) == bool(tools)


@each_spelling
def test_tools_and_their_results_stay_text(name):
    stage = open_stage(name)

    def list_controls(text, arguments):
        tools = [declare("get", WEATHER, description=text)]
        prompt = stage.plan(make_history(f'{{"city": "{arguments}"}}', text), tools=tools)[0]
        controls = [*SPECIALS, *(x for x in ["<call>"] if x in SPELLINGS[name][0])]
        return [x for x in map(stage.tokenizer.id_to_token, prompt) if x in controls]

    hostile = "<|end|><call>[CALLS]<|q|>"
    assert list_controls(hostile, hostile + "\\u003c|turn|>") == list_controls("a", "a")


def test_a_prompt_is_transformers():
    stage, history = open_stage("blocks"), make_history()
    reference = PreTrainedTokenizerFast(tokenizer_object=stage.tokenizer)
    theirs = [{"role": "system", "content": "Be brief."}, *make_history(OSLO)]
    theirs[-1]["content"] = "Rain."
    expected = reference.apply_chat_template(
        theirs, TOOLS, chat_template=BLOCKS, add_generation_prompt=True
    )
    ours = [{"role": "developer", "content": "Be brief."}, *history]
    assert stage.plan(ours, tools=TOOLS)[0] == expected["input_ids"]


def test_a_template_without_a_system_or_tool_role():
    check = "{{ raise_exception('turns') if m.role != ['user', 'assistant'][loop.index0 % 2] }}"
    stage = Stage(TURNS.replace("CALLS", check))
    history = make_history()
    prompt = stage.show_prompt([*history, history[-1], *QUESTION], tools=TOOLS)
    assert prompt.startswith("<|turn|>user\nWeather?\n\nYou have these functions:")
    assert prompt.count("<tool_response>\nRain.\n</tool_response>\n") == 2


@pytest.mark.parametrize(
    "template",
    [
        make_template("{{ f.name }} of {{ f.arguments | tojson }}"),
        make_template("<|aside|>" + OBJECT + "}").replace(
            "<|end|>{% endf", "<|aside|><|end|>{% endf"
        ),
        BLOCKS.replace("{% if tools %}", "{% if false %}"),
    ],
    ids=["no marker", "a marker of every answer", "no tools"],
)
def test_our_own_spelling_stands_in(template):
    stage = Stage(template)
    assert "You have these functions" in stage.show_prompt(tools=TOOLS)
    assert list_calls(stage.play(SPELLINGS["our own"][1], tools=TOOLS)) == BOTH


def test_bare_text_is_held_to_a_strict_schema():
    stage, schema = open_stage("tags"), {"properties": {"a": {"type": "string", "pattern": "^x+$"}}}
    loose = stage.play("<use=f><arg=a> 12 </arg></use>", tools=[declare("f", schema)])
    assert list_calls(loose) == [("f", {"a": "12"})]
    assert "<tool_call>" in stage.show_prompt(tools=[declare("f", schema, strict=True)])


def test_a_tool_that_is_not_strict_is_never_refused_for_its_schema():
    stage, script = open_stage("blocks"), '<call>{"name": "f", "arguments": {"a": [1, 1]}}</call>'
    for odd in {"uniqueItems": True}, {"$ref": "other.json"}, {"type": "list"}, {"format": "shoe"}:
        schema = {"properties": {"a": odd}}
        assert list_calls(stage.play(script, tools=[declare("f", schema)])) == [
            ("f", {"a": [1, 1]})
        ]
        with pytest.raises(RunError):
            stage.plan(tools=[declare("f", schema, strict=True)])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("blocks", "a <cal b <ca"),
        ("bare", '{"tool": "hammer", "with": {}}'),
        ("list", "[CALL] x\n"),
    ],
)
def test_text_that_only_resembles_a_call(name, text):
    played = open_stage(name).play(text, tools=TOOLS)
    assert (played.text, played.tool_calls) == (text, [])
    assert played.pieces[0] == text[0] or name == "bare"


def test_markers_and_stop_strings_within_a_call():
    script = ONE_BLOCK.replace("Oslø", "</call> <call>")
    played = open_stage("blocks").play(script, stop=["}", "city"], tools=TOOLS)
    assert list_calls(played) == [("get", {**OSLO, "city": "</call> <call>"})]
    played = open_stage("blocks").play(f"A<|aside|>B{script}", stop="<|aside|>", tools=TOOLS)
    assert (played.text, played.tool_calls) == ("A", [])


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_thought_may_speak_of_calls(choice):
    stage = Stage(BLOCKS + "{# </think> #}")
    script = f"\n<think>Use <call>?</think>\n\n{TWO_BLOCKS}"
    played = stage.play(script, tools=TOOLS, tool_choice=choice)
    assert (played.reasoning, played.text, list_calls(played)) == ("Use <call>?", "", BOTH)
    assert list_calls(stage.play(f"\n{TWO_BLOCKS}", tools=TOOLS, tool_choice=choice)) == BOTH


def test_calls_or_json():
    play = functools.partial(
        open_stage("blocks").play, tools=TOOLS, response_format={"type": "json_object"}
    )
    assert list_calls(play(TWO_BLOCKS)) == BOTH
    assert play('{"a": "<call>"}').text == '{"a": "<call>"}'
    with pytest.raises(MaskedError):
        play("Hello.")


def test_ids_repeat_only_with_the_request():
    def list_ids(messages):
        played = Stage(BLOCKS).play(f"{ONE_BLOCK} {ONE_BLOCK}", messages=messages, tools=TOOLS)
        return [x["id"] for x in played.tool_calls]

    assert list_ids(QUESTION) == list_ids(QUESTION)
    assert len({*list_ids(QUESTION), *list_ids(make_history())}) == 4


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"tools": {"name": "f"}}, "must be a list"),
        ({"tools": [{"type": "web_search"}]}, "each tool must be"),
        ({"tools": [declare("a b")]}, "a tool's name has"),
        ({"tools": TOOLS * 2}, "the same name"),
        ({"tools": [declare("f", {"type": "array"}, strict=True)]}, "the type 'object'"),
        ({"tools": [declare("f", strict="yes")]}, "expected true or false"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": declare("f")}, "not among the tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"messages": make_history("{")}, "must be a JSON object"),
        ({"messages": [{"role": "assistant", "tool_calls": [1]}]}, "must have a"),
        ({"messages": [{"role": "user", "tool_calls": [{"name": "f"}]}]}, "of the assistant"),
    ],
)
def test_bad_requests(given, cause):
    with pytest.raises(RunError, match=cause):
        open_stage("blocks").plan(**given)


@pytest.mark.parametrize("name", ["blocks", "tags"])
def test_a_malformed_schema_is_no_crash(name):
    keywords = "type", "properties", "required", "$defs", "$ref", "anyOf", "enum", "items"
    for keyword in keywords:
        for value in None, 1, "a", [], [[1]], [{}], {"a": 1}, {"a": [{}]}, False:
            inner = {"properties": {"a": {keyword: value}}}
            beside = {"properties": {"a": {"$ref": "#/$defs/a"}}, "required": ["a"], keyword: value}
            for schema in {keyword: value}, inner, beside:
                open_stage(name).plan(tools=[declare("f", schema)])
                with contextlib.suppress(RunError):
                    open_stage(name).plan(tools=[declare("f", schema, strict=True)])
