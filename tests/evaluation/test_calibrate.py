import asyncio
import json
import random
import re
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from math import log
from multiprocessing import get_context
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator
from server import build_completion, build_error, build_gemini_response, build_responses_response

from llm_contracts import (
    ConfigurationError,
    Example,
    PostconditionError,
    Reply,
    Usage,
    calibrate,
    configure,
    contract,
    ensures,
    evaluate,
    prompt,
    run,
    stream,
    with_contract,
)
from llm_contracts._calibration.thresholds import StageResult, compute_curve, find_certified_point
from llm_contracts.testing import fake_model

type Label = Literal["yes", "no"]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_reply(label, probability):
    """Return a reply in which only the tokens of `label` say anything about it."""
    logprobs = (
        ("\n", -5),
        ('{"value', -3),
        ('":"', -1),
        (label[0], log(probability)),
        (label[1:], 0),
        ('"}', -2),
    )
    return Reply("".join(token for token, _ in logprobs), Usage(5, 5, 10), logprobs=logprobs)


class Client:
    """Answers "row N" correctly with "yes" below `right_count`. Its confidence decreases with N."""

    def __init__(self, **right_counts):
        self.right_counts, self.models = right_counts, []

    def __call__(self, messages, model, **params):
        self.models.append(model)
        index = int(re.search(r"row (\d+)", messages[-1]["content"])[1])
        is_right = index < self.right_counts[model]
        return build_reply("yes" if is_right else "no", 0.99 - index / 10_000 if is_right else 0.5)


def build_examples(count):
    return [Example({"text": f"row {index}"}, "yes") for index in range(count)]


def build_function(client, question="Decide on", output_type=Label, params=(), **options):
    @contract(
        **{"max_error_rate": 0.05, "calibration": "f.json", "models": list(client.right_counts), **options}
    )
    @ensures(output_type)
    def decide(text: str):
        return prompt(f"{question} {text.strip()[:50]}", client=client, **dict(params))

    return decide


def test_an_answer_below_the_threshold_fails_the_contract():
    decide = build_function(Client(small=80), fallback=lambda outcome: outcome.confidence)
    calibration = calibrate(decide, build_examples(100))
    assert (calibration.coverage, calibration.error_rate, calibration.usage.total_tokens) == (0.77, 0, 1000)
    assert "answers 77% of 100 rows" in str(calibration)
    outcome = run(decide, "row 0")
    assert (outcome.value, outcome.confidence) == ("yes", pytest.approx(0.99))
    assert decide("row 90") == pytest.approx(0.5)
    assert "confident enough" in str(run(decide, "row 90").error)
    assert [update.text for update in stream(decide, "row 90")] == [""]
    assert evaluate(decide, build_examples(100)).coverage == 0.77


def test_confidence_is_none_without_a_bound():
    with fake_model("Hi"):
        assert run(contract(lambda: prompt("Hi"))).confidence is None


def test_escalation():
    client = Client(small=50, large=1000)
    decide = build_function(client)
    calibration = calibrate(decide, build_examples(100))
    assert (calibration.coverage, calibration.point.answer_counts, calibration.tokens_per_call) == (
        1,
        (50, 50),
        15,
    )
    client.models.clear()
    assert (decide("row 1"), decide("row 60"), client.models) == ("yes", "yes", ["small", "small", "large"])


@pytest.mark.parametrize(("row_count", "wrong_count"), [(45, 0), (77, 1), (105, 2)])
def test_the_required_row_counts(tmp_path, row_count, wrong_count):
    def calibrate_rows(count):
        decide = contract(max_error_rate=0.05, calibration="f.json")(
            ensures(Label)(lambda text: prompt(text))
        )
        with fake_model(*[build_reply("no", 1)] * wrong_count, lambda messages: build_reply("yes", 1)):
            return calibrate(decide, build_examples(count))

    with pytest.raises(ValueError, match=f"{row_count} (accepted )?rows"):
        calibrate_rows(row_count - 1)
    assert not list(tmp_path.iterdir())
    assert calibrate_rows(row_count).coverage == 1


@pytest.mark.parametrize("slopes", [(0.3,), (0.13,), (0.5, 0.15)])
def test_the_bound_holds_in_nine_of_ten_calibrations(slopes):
    """Confidence is uniform, and an answer with confidence c is wrong with probability slope * (1 - c)."""
    generator, trial_count = random.Random(0), 600

    def compute_true_rate(threshold):
        shares = [threshold**index for index in range(len(slopes))]
        return sum(map(float.__mul__, shares, slopes, strict=True)) / sum(shares) * (1 - threshold) / 2

    certified_rates, fitted_rates = [], []
    for _ in range(trial_count):
        rows = [
            [
                StageResult(c := generator.random(), generator.random() < slope * (1 - c), 1)
                for slope in slopes
            ]
            for _ in range(300)
        ]
        curve = compute_curve(rows, len(slopes))
        if point := find_certified_point(curve, 0.05):
            certified_rates.append(compute_true_rate(point.threshold))
        fitted = [point for point in curve if point.wrong_count <= 0.05 * point.answer_count]
        fitted_rates += [compute_true_rate(point.threshold) for point in fitted[-1:]]
    assert len(certified_rates) > 0.3 * trial_count
    assert sum(rate > 0.05 for rate in certified_rates) <= 0.1 * trial_count
    assert sum(rate > 0.05 for rate in fitted_rates) > 0.4 * trial_count


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"models": ["large"]}, "list of models"),
        ({"question": "Decide"}, "prompt"),
        ({"question": "Decide carefully on"}, "prompt"),
        ({"output_type": Literal["yes", "no", "maybe"]}, "return type"),
        ({"params": {"temperature": 1}}, "set of request parameters"),
        ({"max_error_rate": 0.01}, "max_error_rate"),
        ({"attempts": 1}, "strategy"),
        ({"examples": build_examples(3), "shots": 1}, "example set"),
        ({"shots": 2}, "number of shots"),
    ],
)
def test_a_stale_calibration_is_an_error_before_any_request(changes, part):
    client, options = Client(small=100), {"examples": build_examples(2), "shots": 1}
    calibrate(build_function(client, **options), build_examples(45))
    client.models.clear()
    with pytest.raises(ConfigurationError, match=f"another {part}"):
        build_function(client, **options | changes)("row 1")
    assert not client.models


def test_a_changed_rule_or_default_model_is_an_error():
    client = Client(small=100)
    decide = build_function(client, models=None)
    with configure(model="small"):
        calibrate(ensures(lambda result: result != "a", "Be right.")(decide), build_examples(45))
        with pytest.raises(ConfigurationError, match="another set of rules"):
            decide("row 1")
        with pytest.raises(ConfigurationError, match="another code of a rule"):
            ensures(lambda result: result != "b", "Be right.")(decide)("row 1")
    with configure(model="large"), pytest.raises(ConfigurationError, match="another model, 'small"):
        ensures(lambda result: result != "a", "Be right.")(decide)("row 1")


def test_any_argument_fits_the_calibrated_prompt():
    decide = build_function(Client(small=100))
    calibrate(decide, build_examples(45))
    for text in ("  row 1\n", "row 2 decide", "row 3 " + "extraordinarily " * 9, "row 4 退款退款" * 9):
        assert decide(text) == "yes"


def test_a_template_word_that_every_row_also_has():
    def build_ticket_function():
        return contract(max_error_rate=0.05, calibration="f.json")(
            ensures(Label)(lambda text: prompt(f"The row: {text}"))
        )

    with fake_model(lambda messages: build_reply("yes", 1)):
        calibrate(build_ticket_function(), build_examples(45))
        assert build_ticket_function()("Hello") == "yes"


def test_a_prompt_with_retrieved_text():
    def build_retrieving_function(instruction):
        @contract(max_error_rate=0.05, calibration="f.json", models=["small"])
        def decide(text: str) -> Label:
            return prompt(f"{instruction}\nDocument {hash(text)}\n{text}", client=Client(small=100))

        return decide

    calibrate(build_retrieving_function("Decide."), build_examples(45))
    assert build_retrieving_function("Decide.")("row 7 is new") == "yes"
    with pytest.raises(ConfigurationError, match="another prompt"):
        build_retrieving_function("Guess.")("row 7")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), ("{", "damaged"), ("[]", "damaged"), ('{"format_version": 2}', "Upgrade")],
)
def test_an_unusable_file(tmp_path, content, message):
    if content:
        (tmp_path / "f.json").write_text(content)
    with pytest.raises(ConfigurationError, match=message):
        build_function(Client(small=1), fallback=lambda outcome: "no")("row 0")


@contract(max_error_rate=0.1, calibration="f.json")
def decide_on_server(text: str) -> Label:
    return prompt(text, temperature=0)


def build_logprobs_response(prefix):
    entries = [{"token": "yes", "logprob": -0.5}]
    if prefix == "openai-responses":
        return build_responses_response({"type": "output_text", "text": "yes", "logprobs": entries})
    if prefix == "google":
        response = build_gemini_response("yes")
        chosen = [{"token": "yes", "logProbability": -0.5}]
        response.body["candidates"][0]["logprobsResult"] = {"chosenCandidates": chosen}
        return response
    response = build_completion("yes")
    response.body["choices"][0]["logprobs"] = {"content": entries}
    return response


@pytest.mark.parametrize("prefix", ["openai", "openai-responses", "google"])
def test_an_answer_without_the_calibrated_signal_is_not_confident(server, prefix):
    server.set_replies(build_logprobs_response(prefix))
    with configure(model=f"{prefix}:m"):
        assert calibrate(decide_on_server, build_examples(22)).signals == ("logprobs",)
        assert log(run(decide_on_server, "row").confidence) == pytest.approx(-0.5)
        assert "logprobs" in json.dumps(server.requests[-1]).lower()
        server.set_replies("yes")
        with pytest.raises(PostconditionError, match="no signal"):
            decide_on_server("row")
        with fake_model("no"):
            assert decide_on_server("row") == "no"


def test_agreement_among_samples_if_logprobs_are_rejected(server):
    rejection = build_error(403, "You are not allowed to request logprobs from this model")
    server.set_replies(lambda request: rejection if "logprobs" in request else "yes")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert calibrate(decide_on_server, build_examples(22), executor=pool).signals == ("samples",)
    server.requests.clear()
    assert run(decide_on_server, "row").confidence == 1
    assert [request.get("temperature") for request in server.requests] == [0, None, None, None, None]
    server.set_replies("yes", "yes", "no", "yes")
    outcome = run(decide_on_server, "row")
    assert (outcome.ok, outcome.confidence) == (False, 0.8)


def test_agreement_with_the_examples(server):
    examples = [Example({"text": "row"}, "yes"), Example({"text": "column"}, "no")]

    @contract(max_error_rate=0.1, calibration="f.json", examples=examples, shots=1)
    async def decide(text: str) -> Label:
        return prompt(text, model="anthropic:m")

    server.set_replies("yes")
    assert asyncio.run(calibrate(decide, build_examples(22))).signals == ("examples",)
    assert len(server.requests) == 22
    assert [asyncio.run(run(decide, text)).ok for text in ("a row", "a column")] == [True, False]


def test_a_calibration_of_a_fake_does_not_serve_a_real_model(server):
    with fake_model(lambda messages: "yes"):
        calibrate(decide_on_server, build_examples(22))
    with pytest.raises(ConfigurationError, match="fake"):
        decide_on_server("row")


def test_mistakes():
    with pytest.raises(TypeError, match="no bound"):
        calibrate(contract(lambda text: prompt(text)), build_examples(45))
    with pytest.raises(ValueError, match="no expected value"):
        calibrate(decide_on_server, [Example({"text": "row"})] * 45)
    with pytest.raises(ValueError, match="writable directory"):
        calibrate(build_function(Client(small=1), calibration="missing/f.json"), build_examples(45))
    with pytest.raises(TypeError, match="max_error_rate= needs the runtime"):
        calibrate(
            contract(max_error_rate=0.1, calibration="f.json")(lambda text: with_contract(text)),
            build_examples(45),
        )
    for options in (
        {"max_error_rate": 0.1},
        {"calibration": "f.json"},
        {"max_error_rate": 5, "calibration": "f.json"},
    ):
        with pytest.raises(ValueError, match="Bad contract"):
            contract(**options)(lambda text: prompt(text))


def test_a_calibration_replays_and_is_reported(project):
    project.server.set_replies(build_logprobs_response("openai"))
    result = project.record_and_replay(
        """
        @contract(max_error_rate=0.1, calibration="f.json", models=["small", "large"])
        def decide(text: str) -> str:
            return prompt(text)

        def test_calibrate():
            calibrate(decide, [Example({"text": f"row {index}"}, "yes") for index in range(22)])
            assert decide("new") == "yes"
        """,
        "--llm-report=report.html",
    )
    result.stdout.re_match_lines(
        ["threshold +coverage +wrong +escalated +tokens per call", r"0.606531, certified +100% +0.0% +0% +15"]
    )
    assert "Wrong answers against coverage" in (project.path / "report.html").read_text()
    project.edit('f"row {index}"', 'f"line {index}"')
    assert "--llm-record" in project.replay(failed=1).text


def calibrate_on_fake(function, examples):
    with fake_model(lambda messages: build_reply("yes", 1)):
        calibrate(function, examples)


@pytest.mark.parametrize(
    "template",
    ["Is it not good, above 3? {} {}", "Is it good, above 3! {} {}", "Is it good, above 3? {1} {0}"],
)
def test_an_edit_that_adds_no_new_word(template):
    def build_template_function(template):
        @contract(max_error_rate=0.1, calibration="f.json")
        def decide(first: str, second: str) -> Label:
            return prompt(template.format(first, second))

        return decide

    examples = [Example({"first": f"a{index}", "second": f"b{index}"}, "yes") for index in range(22)]
    calibrate_on_fake(build_template_function("Is it good, above 3? {} {}"), examples)
    with fake_model(lambda messages: "yes"):
        assert build_template_function("Is it good, above 3? {} {}")("good", "it's not") == "yes"
        with pytest.raises(ConfigurationError, match="another prompt"):
            build_template_function(template)("not", "loud")


def test_formatted_arguments_fit_the_calibrated_prompt():
    @contract(max_error_rate=0.1, calibration="f.json")
    def decide(day: date, tags: list[str]) -> Label:
        return prompt("\n".join(["Decide.", f"{day:%B %d}", *(f"Tag: {tag}" for tag in tags)]))

    calibrate_on_fake(
        decide, [Example({"day": date(2030, 1, day), "tags": [str(day)]}, "yes") for day in range(1, 23)]
    )
    with fake_model("yes"):
        assert decide(date(2030, 2, 1), []) == "yes"


def test_a_changed_validator_limit_or_client_is_an_error():
    def build_checked_function(suffix="", limit=5):
        output_type = Annotated[str, AfterValidator(lambda text: text + suffix)]
        function = ensures(lambda result: len(result) < limit)(
            ensures(output_type)(lambda text: prompt(text))
        )
        return contract(max_error_rate=0.1, calibration="f.json")(function)

    with configure(client=lambda messages: "yes"):
        calibrate(build_checked_function(), build_examples(22))
        assert build_checked_function()("row") == "yes"
        with pytest.raises(ConfigurationError, match="another validator"):
            build_checked_function(suffix="!")("row")
        with pytest.raises(ConfigurationError, match="another code of a rule"):
            build_checked_function(limit=9)("row")
    with configure(client=Client()), pytest.raises(ConfigurationError, match="another model"):
        build_checked_function()("row")


def test_an_empty_list_counts_toward_confidence():
    function = contract(max_error_rate=0.1, calibration="f.json")(
        ensures(dict[str, list[int] | int])(lambda text: prompt(text))
    )
    logprobs = (('{"a":', -1), ("[]", -3), (',"b":', -1), ("1", -0.5), ("}", -1))
    reply = Reply("".join(token for token, _ in logprobs), logprobs=logprobs)
    with fake_model(lambda messages: reply):
        calibration = calibrate(function, [Example({"text": "row"}, {"a": [], "b": 1})] * 22)
    assert log(calibration.threshold) == pytest.approx(-3.5)
