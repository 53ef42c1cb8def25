import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from despur.errors import DespurError
from despur.extras import import_extra
from despur.shortcuts.attributes.vlm.context_images import varied_images
from despur.shortcuts.attributes.vlm.merging import merge_phrases, names_class
from despur.shortcuts.attributes.vlm.model import Reply
from despur.shortcuts.attributes.vlm.parsing import MAX_CHARACTERS, opened_thought, parse_list, parse_yes_no
from despur.shortcuts.attributes.vlm.questions import read_questions
from despur.shortcuts.attributes.vlm.settings import VLMSettings


@pytest.mark.parametrize(
    "text",
    [
        " Lake, pine trees.",
        '["Lake", "pine_trees"]',
        "['lake', 'pine trees']",
        '```json\n{"cues": ["a lake", "pine trees", "lake"]}\n```',
        '{"items": [{"name": "lake", "why": "wet"}, {"name": "pine trees"}]}',
        '{"items": ["lake", "pine trees", "' + "very " * 100 + 'long"]}',
        "Here are the cues:\n1. Lake\n2) **Pine trees**",
        "- **Lake**: a calm stretch of water that fills the lower half\n- Trees: pine trees",
        "<think>sky, or perhaps grass</think>Background: lake; pine trees",
        "The image shows a lake and some pine trees in the background. It appears peaceful.",
        "There is a lake with pine trees.",
        "Lake and pine trees are in the background.",
    ],
)
def test_every_way_of_writing_a_list_gives_the_same_phrases(text):
    assert parse_list(Reply(text)) == ["lake", "pine trees"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("Black and white fur"), ["black and white fur"]),
        (Reply("Lake, pine tr", cut_off=True), ["lake"]),
        (Reply('{"items": ["lake", "pine tr', cut_off=True), ["lake"]),
        (Reply('{"items": []}'), []),
        (Reply("Nothing."), []),
        (Reply("N/A"), []),
        (Reply("<think>lake, trees", cut_off=True), None),
        (Reply("I\u2019m sorry, people, faces."), None),
        (Reply("Against policy", refused=True), None),
        (Reply('{"items": ' + "[" * 50_000), None),
    ],
)
def test_partial_and_empty_replies(reply, expected):
    assert parse_list(reply) == expected


def test_yes_or_no():
    replies = [" Yes.", "No, it is not.", "**yes**", "Nobody knows", ""]
    assert [parse_yes_no(Reply(text)) for text in replies] == [True, False, True, None, None]


@given(st.text() | st.lists(st.text()).map(json.dumps), st.booleans())
def test_any_reply_gives_short_printable_phrases(text, cut_off):
    for phrase in parse_list(Reply(text, cut_off)) or []:
        assert 0 < len(phrase) <= MAX_CHARACTERS and phrase.isprintable()


@given(st.integers(0, 50))
def test_json_cut_anywhere_never_gives_half_a_word(length):
    items = ["pine trees", "lake", "wooden jetty"]
    found = parse_list(Reply(json.dumps({"items": items})[:length], cut_off=True)) or []
    assert found == items[: len(found)]


def test_synonyms_merge_and_opposites_do_not(real_backbone):
    mentions = ["white background", "sea", "ocean", "ocean", "tree-branches", "tree branch", "black background"]
    merged = merge_phrases(real_backbone, [*mentions, "couch", "sofa", "long tail", "short tail"])
    assert merged == [
        "ocean",
        "tree-branches",
        "couch",
        "white background",
        "black background",
        "long tail",
        "short tail",
    ]


def test_the_class_itself_is_no_attribute():
    assert all(names_class(phrase, "Waterbird") for phrase in ("waterbirds", "bird", "small waterbird"))
    assert not any(names_class(*pair) for pair in [("water", "waterbird"), ("ear", "bear"), ("pizza box", "pizza")])


def test_context_images_come_one_from_each_setting_with_the_commonest_first():
    settings = torch.tensor([2] * 5 + [0] * 60 + [1] * 20)
    features = torch.eye(8)[settings] + 0.02 * torch.randn(85, 8, generator=torch.Generator().manual_seed(0))
    assert settings[varied_images(features, 3)].tolist() == [0, 1, 2]


@given(st.integers(0, 12), st.integers(1, 12))
def test_identical_images_are_still_chosen_once_each(available, wanted):
    chosen = varied_images(torch.ones(available, 4), wanted)
    assert len(chosen) == len(set(chosen)) == min(available, wanted)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"clues": "?"}, "no question 'clues'"),
        ({"cues": []}, "not a question"),
        ({"noncore": "Which?"}, "with {cues} in it"),
        ({"core": "Describe a {label}."}, "cannot use {label}"),
    ],
)
def test_a_wrong_questions_file_names_the_fault(tmp_path, content, message):
    (tmp_path / "questions.json").write_text(json.dumps(content))
    with pytest.raises(DespurError, match=message):
        read_questions(tmp_path / "questions.json")


@pytest.mark.parametrize(
    "changes",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port/v1"},
        {"base_url": "http://me:secret@localhost/v1"},
        {"base_url": "openai", "extra_body": "[1]"},
        {"extra_body": '{"top_p": 1}'},
        {"images_per_class": 0},
        {"concurrency": 0},
        {"timeout_seconds": 0},
    ],
)
def test_wrong_settings_are_refused(changes):
    with pytest.raises(DespurError) as raised:
        VLMSettings("m", **changes)
    assert "secret" not in str(raised.value)


def test_a_pasted_endpoint_is_taken_as_its_base_url():
    assert VLMSettings("m", " http://localhost:8000/v1/chat/completions/").url == "http://localhost:8000/v1"


@pytest.mark.parametrize("extra", ["openai", "transformers", "diffusers"])
def test_a_missing_extra_names_its_install_command(monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(DespurError, match=rf"pip install (-e )?'[./].*\[{extra}\]'"):
        import_extra(extra)


def test_a_thought_that_the_chat_template_opens_is_known():
    ends = "assistant\n<think>\n", "<think>\n\n</think>\n\n", "Assistant:"
    assert [opened_thought(end) for end in ends] == ["<think>", "", ""]
