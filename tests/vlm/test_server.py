import json
import threading
import time
from dataclasses import replace

import pytest
import torch
from fake_vlm_server import HANG, completion, failure, image_of, question_of, serving
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from PIL import Image
from pydantic import TypeAdapter

from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.shortcuts.attributes.vlm.ask import ask_attributes, count_requests
from despur.shortcuts.attributes.vlm.settings import VLMSettings

CORE = {"landbird": ["beak", "wings"], "waterbird": ["beak", "wings"]}
NONCORE = {"landbird": ["forest", "desert"], "waterbird": ["water"]}
COLOURS = [(0, 200, 0), (0, 190, 0), (200, 0, 0), (0, 0, 200), (0, 0, 190), (0, 0, 180)]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DESPUR_VLM_API_KEY", raising=False)
    with serving() as running:
        yield running


@pytest.fixture
def dataset(tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "private note"
    for index, colour in enumerate(COLOURS):
        Image.new("RGB", (1200, 600), colour).save(tmp_path / f"{index}.jpg", exif=exif, comment="private note")
    train = tuple(Sample(str(tmp_path / f"{index}.jpg"), index // 3) for index in range(len(COLOURS)))
    return Dataset(tmp_path, tuple(CORE), tuple(CORE), train)


@pytest.fixture
def ask(server, dataset, encoder, monkeypatch):
    # Random weights find random synonyms; unrelated directions find none.
    monkeypatch.setattr(encoder.backbone, "encode_texts", lambda texts: torch.eye(len(texts)))

    def run(data=dataset, **changes):
        settings = VLMSettings(**{"model": "m", "base_url": server.url, **changes})
        return ask_attributes(encoder, data, torch.tensor(COLOURS) / 255, settings)

    return run


@pytest.fixture
def as_openai(server, monkeypatch):
    monkeypatch.setattr("despur.shortcuts.attributes.vlm.settings.OPENAI_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")


def on_description(server, response, times=None):
    """Answer Q3, which follows all of Q1, with `response`."""
    remaining = iter(range(times or 10**6))
    server.intercept = lambda body: "Describe" in question_of(body) and next(remaining, -1) >= 0 and response


def test_structured_questions_stay_within_the_dry_run_count(server, ask, dataset):
    count = count_requests(dataset, VLMSettings("m", server.url))
    assert not server.bodies
    assert ask() == (CORE, NONCORE)
    assert (count.images, count.structured_requests) == (6, len(server.bodies))
    assert all("response_format" in body for body in server.bodies)


@pytest.mark.parametrize("answer_to_schema", [None, failure(400, "no response_format"), failure(500)])
def test_short_questions_where_a_schema_is_ignored_or_rejected(server, ask, dataset, answer_to_schema):
    server.obeys_schema = False
    server.intercept = lambda body: "response_format" in body and answer_to_schema
    assert ask() == (CORE, NONCORE)
    assert all("What colour" in question_of(body) for body in server.bodies if "response_format" in body)
    assert len(server.bodies) <= count_requests(dataset, VLMSettings("m", server.url)).short_requests


def test_short_questions_where_json_mode_hangs(server, ask, monkeypatch):
    monkeypatch.setattr("despur.shortcuts.attributes.vlm.server.RETRIES", 0)
    server.intercept = lambda body: "response_format" in body and HANG
    assert ask(timeout_seconds=1, concurrency=1) == (CORE, NONCORE)


def test_a_finished_job_asks_nothing_again_but_another_model_does(server, ask):
    first, paid = ask(), len(server.bodies)
    assert (ask(), len(server.bodies)) == (first, paid)
    ask(model="other")
    assert len(server.bodies) == 2 * paid


def test_requests_overlap_up_to_the_limit(server, ask):
    meeting, running, most = threading.Barrier(3, timeout=20), [], []

    def meet(body):
        if "visual cues" in question_of(body):
            running.append(1)
            meeting.wait()
            most.append(len(running))
            meeting.wait()
            running.pop()

    server.intercept = meet
    assert ask(concurrency=3) == (CORE, NONCORE)
    assert max(most) == 3


def test_429_is_retried_no_sooner_than_the_server_asks(server, ask):
    arrivals = []

    def limit(body):
        arrivals.append(time.monotonic())
        return len(arrivals) == 1 and failure(429, retry_after="1")

    server.intercept = limit
    assert ask() == (CORE, NONCORE)
    assert arrivals[1] - arrivals[0] >= 1


PASSING_FAULTS = {
    "5xx": failure(503),
    "timeout": HANG,
    "refusal": completion(None, refusal="I can't help with that."),
    "refusal as text": completion("I'm sorry, but no."),
    "empty": completion(""),
    "cut off": completion('{"items": ["beak", "wi', "length"),
    "all spent on reasoning": completion(None, "length"),
    "rambling": completion("It would take far too many words to do this fine picture justice."),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried(server, ask, fault):
    on_description(server, PASSING_FAULTS[fault], times=1)
    assert ask(timeout_seconds=2) == (CORE, NONCORE)
    assert sum("Describe" in question_of(body) for body in server.bodies) == 4 + 1


LASTING_FAULTS = {
    "answered 429.*quota": failure(429),
    "answered 429.*tomorrow": failure(429, "come back tomorrow", retry_after="86400"),
    "answered 500.*log": failure(500),
    "did not answer in 1 s": HANG,
    "did not accept the key.*DESPUR_VLM_API_KEY": failure(401, "bad key sk-secret"),
    r"answered 403 \(no \[key\]\)": failure(403, "no sk-secret"),
    "a refusal.*Not this": completion(None, refusal="Not this."),
    "last was empty": completion(""),
    "cut off": completion('{"items": ["be', "length"),
    "not answer with a chat completion": (200, {"Content-Type": "text/html"}, b"<html>"),
    "Check the base URL": (200, {}, b"{broken"),
}


@pytest.mark.parametrize("message", LASTING_FAULTS)
def test_a_lasting_fault_is_named_and_finished_work_is_kept(server, ask, monkeypatch, message):
    monkeypatch.setattr("despur.shortcuts.attributes.vlm.server.RETRIES", 1)
    monkeypatch.setenv("DESPUR_VLM_API_KEY", "sk-secret")
    on_description(server, LASTING_FAULTS[message])
    with pytest.raises(DespurError, match=message) as raised:
        ask(timeout_seconds=1)
    assert "sk-secret" not in str(raised.value) and "\n" not in str(raised.value)
    server.intercept, server.bodies = lambda body: None, []
    assert ask() == (CORE, NONCORE)
    assert all("Describe" in question_of(body) or "Which of them" in question_of(body) for body in server.bodies)


@pytest.mark.parametrize(
    "reply",
    [
        completion('Here you are:\n```json\n{"items": ["beak", "wings"]}\n```'),
        completion("The bird has a beak and wings."),
        completion('{"items": ["beak", "wings", "lo', "length"),
    ],
)
def test_fenced_prose_and_cut_off_replies_are_read(server, ask, reply):
    on_description(server, reply)
    assert ask() == (CORE, NONCORE)


def test_one_refused_class_is_named_and_the_rest_go_on(server, ask, capsys):
    server.intercept = lambda body: "waterbird" in question_of(body) and completion(None, "content_filter")
    assert ask()[1] == {**NONCORE, "waterbird": []}
    assert "without non-core attributes: waterbird" in capsys.readouterr().err


def test_a_model_that_answers_nothing_is_given_up_early(server, ask):
    server.obeys_schema = False
    server.intercept = lambda body: "What colour" not in question_of(body) and completion("")
    with pytest.raises(DespurError, match="too few usable replies"):
        ask(concurrency=1)
    assert len(server.bodies) == 2 + 9 * 2


def test_a_server_without_vision_is_found_before_any_training_image_is_sent(server, ask):
    server.intercept = lambda body: completion("Red.")
    with pytest.raises(DespurError, match="vision part"):
        ask()
    assert all("What colour" in question_of(body) for body in server.bodies)
    server.intercept = lambda body: None
    assert ask() == (CORE, NONCORE)


def test_a_wrong_path_and_a_stopped_server_are_named(server, ask, monkeypatch):
    monkeypatch.setattr("despur.shortcuts.attributes.vlm.server.RETRIES", 0)
    with pytest.raises(DespurError, match="ends in /v1"):
        ask(base_url=server.url.removesuffix("/v1"))
    with serving() as stopped:
        pass
    with pytest.raises(DespurError, match="cannot be reached"):
        ask(base_url=stopped.url)


def test_fields_for_openai_agree_with_its_request_type(server, ask, as_openai):
    ask(base_url="openai", extra_body='{"reasoning_effort": "low"}')
    reference = TypeAdapter(CompletionCreateParamsNonStreaming)
    for body in server.bodies:
        checked = reference.validate_python(body)
        assert checked.keys() == body.keys()
        assert [len(list(message["content"])) for message in checked["messages"]] == [2]
        assert (body["store"], body["reasoning_effort"]) == (False, "low")
        assert "max_tokens" not in body and body["max_completion_tokens"] > 0
    assert server.headers[0]["authorization"] == "Bearer sk-for-openai"


def test_models_that_refuse_temperature_and_max_tokens(server, ask):
    def reasoning_model(body):
        if "max_tokens" in body:
            return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return "temperature" in body and failure(400, "Unsupported value: 'temperature' does not support 0.")

    server.intercept = reasoning_model
    assert ask() == (CORE, NONCORE)
    assert all("max_completion_tokens" in body and "temperature" not in body for body in server.bodies[2:])


def test_nothing_meant_for_openai_reaches_another_server(server, ask, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer for-openai\nX-Gateway: for-openai")
    ask()
    assert "for-openai" not in json.dumps(server.headers)
    monkeypatch.setenv("DESPUR_VLM_API_KEY", "own")
    ask(model="other")
    assert server.headers[-1]["authorization"] == "Bearer own"


def test_neither_the_environment_nor_a_redirect_sends_images_elsewhere(server, ask, as_openai, monkeypatch, tmp_path):
    with serving() as elsewhere:
        monkeypatch.setenv("OPENAI_BASE_URL", elsewhere.url)
        monkeypatch.setenv("http_proxy", elsewhere.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(DespurError, match="also give the base URL"):
            ask(model=str(tmp_path), base_url=None)
        assert not server.bodies
        assert ask(base_url="openai") == (CORE, NONCORE)
        server.intercept = lambda body: failure(307, Location=f"{elsewhere.url}/chat/completions")
        with pytest.raises(DespurError, match="answered 307"):
            ask(model="other")
        assert not elsewhere.bodies


def test_openai_without_a_key_names_the_variable(server, ask, as_openai, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(DespurError, match="OPENAI_API_KEY"):
        ask(base_url="openai")


def test_images_are_sent_small_and_without_metadata(server, ask):
    ask()
    image = image_of(server.bodies[-1])
    assert image.size == (512, 256)
    assert "private note" not in repr(image.info)


def test_wording_comes_from_a_file_and_a_class_name_stays_text(server, ask, dataset, tmp_path):
    (tmp_path / "questions.yaml").write_text("Cues: What surrounds the {class}?")
    odd = replace(dataset, class_words=("{cues} landbird", "waterbird"))
    assert ask(odd, questions=tmp_path / "questions.yaml") == (CORE, NONCORE)
    asked = list(map(question_of, server.bodies))
    assert asked.count("What surrounds the {cues} landbird?") == 3
    assert any("part of the {cues} landbird itself" in question for question in asked)


@pytest.mark.parametrize(
    ("context", "words"),
    [
        (2000, "This model's maximum context length is 2000 tokens."),
        (2000, "Too much."),
        (600, "'max_tokens' or 'max_completion_tokens' is too large."),
    ],
)
def test_a_budget_that_the_context_cannot_hold_is_lowered(server, ask, context, words):
    def small_context(body):
        if body["max_tokens"] > context:
            return failure(400, words)
        return "Describe" in question_of(body) and completion('{"items": ["beak", "wings", "lo', "length")

    server.intercept = small_context
    assert ask(concurrency=1) == (CORE, NONCORE)
    assert sum(body["max_tokens"] > context for body in server.bodies) == 1


def test_a_context_too_small_for_the_picture_is_named(server, ask):
    server.intercept = lambda body: failure(400, "request (1200 tokens) exceeds the available context size")
    with pytest.raises(DespurError, match="larger context"):
        ask()


@pytest.mark.parametrize(
    "text",
    ["<think>{}?</think>I see no picture.", "{}?</think>Grey.", "[THINK]{}[/THINK]Grey.", "Red or blue."],
)
def test_a_colour_in_a_thought_or_a_guess_is_no_proof_of_sight(server, ask, text):
    server.intercept = lambda body: completion(
        text.format("red" if image_of(body).getpixel((0, 0))[0] > 99 else "blue")
    )
    with pytest.raises(DespurError, match="vision part"):
        ask()


@pytest.mark.parametrize("text", [None, "<think>It may be red", "Let me see. It may be red"])
def test_a_model_that_never_stops_thinking_is_not_called_blind(server, ask, text):
    server.intercept = lambda body: completion(text, "length")
    with pytest.raises(DespurError, match="while thinking"):
        ask()


def test_a_thought_that_is_cut_off_gives_no_attributes(server, ask):
    def thinker(body):
        if body["max_tokens"] < 100:
            return completion("Hmm, sand, snow, yes, perhaps", "length")
        return completion("Hmm.</think>" + server.honest(body)[2]["choices"][0]["message"]["content"])

    server.obeys_schema, server.intercept = False, thinker
    assert ask() == (CORE, NONCORE)


def test_a_list_is_bounded_unless_the_server_refuses_that(server, ask):
    server.intercept = lambda body: "maxItems" in str(body) and failure(400, "'maxItems' is not permitted.")
    assert ask() == (CORE, NONCORE)
    assert ["maxItems" in str(body["response_format"]) for body in server.bodies[:3]] == [True, False, False]
    assert all("JSON" in question_of(body) for body in server.bodies)


def test_other_weights_under_the_same_name_are_asked_anew_and_a_stopped_server_is_not(ask):
    with serving() as server:
        ask(base_url=server.url)
        paid, server.loaded = len(server.bodies), "larger.gguf"
        ask(base_url=server.url)
        assert len(server.bodies) == 2 * paid
    assert ask(base_url=server.url) == (CORE, NONCORE)
