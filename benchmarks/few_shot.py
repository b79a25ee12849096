"""Measure labelled examples and a certified error rate with a real model, against Instructor.

Replies are cached on disk, so an interrupted run resumes.
"""

import argparse
import json
import logging
import tempfile
import typing
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import contestants  # noqa: F401  # It turns the peers' telemetry off.
import instructor
from few_shot_tasks import TASK_LOADERS
from instructor.core import IncompleteOutputException, InstructorRetryException
from metered import MeteredTransport
from pydantic import create_model

from llm_contracts import PostconditionError, calibrate, contract, ensures, evaluate, prompt
from llm_contracts._examples.retrieval import TextIndex

MODEL, SHOTS, CONCURRENCY = "smollm3:3b", 4, 4
PARAMS = {"temperature": 0, "max_tokens": 200}


def build_function(task, **options):
    @contract(**options)
    @ensures(task.output_type)
    def answer(text, transport=None):
        client = (transport or MeteredTransport()).build_client()
        return prompt(f"{task.question} {text}", client=client, model=MODEL, **PARAMS)

    return answer


def build_nearest_function(task):
    """Return the function with the nearest examples. It asks for logprobs, so `--bound` reuses replies."""
    function = build_function(task, examples=task.training, shots=SHOTS)
    return lambda text, transport: function(text, transport.add_fields(logprobs=True))


def build_bm25_function(task):
    index = TextIndex(example.inputs["text"] for example in task.training)
    return lambda text, transport: task.training[[*index.find_nearest(text, 1), 0][0]].expected


def build_instructor_function(task, has_examples=False):
    """Return Instructor with its schema in the system message too, which `JSON_SCHEMA` mode omits."""
    is_label = typing.get_origin(task.output_type) is typing.Literal
    model = create_model("Intent", intent=(task.output_type, ...)) if is_label else task.output_type
    instructions = f"Reply with JSON that matches this schema: {json.dumps(model.model_json_schema())}"
    messages = [{"role": "system", "content": instructions}]
    for example in task.select_fixed_examples(SHOTS) if has_examples else ():
        expected = model(intent=example.expected) if is_label else example.expected
        messages += [
            {"role": "user", "content": f"{task.question} {example.inputs['text']}"},
            {"role": "assistant", "content": expected.model_dump_json()},
        ]

    def answer(text, transport):
        client = instructor.from_openai(transport.build_client(), mode=instructor.Mode.JSON_SCHEMA)
        request = [*map(dict, messages), {"role": "user", "content": f"{task.question} {text}"}]
        try:
            result = client.chat.completions.create(
                model=MODEL, messages=request, response_model=model, max_retries=2, **PARAMS
            )
        except (InstructorRetryException, IncompleteOutputException) as error:
            if "Connection error" in str(error):
                raise
            return None
        return result.intent if is_label else result

    return answer


def move_schema_last(messages):
    schema, _, first_input = messages[0]["content"].partition("\n\n")
    messages[0]["content"] = first_input
    messages[-1]["content"] += f"\n\n{schema}"


def move_schema_first(messages):
    task, _, schema = messages[0]["content"].rpartition("\n\n")
    messages[0]["content"] = f"{schema}\n\n{task}"


def build_layout_function(build, edit_messages, task):
    function = build(task)
    return lambda text, transport: function(text, transport.edit_first_request(edit_messages))


CONTESTANTS = {
    "default": build_function,
    "instructor": build_instructor_function,
    "instructor-fixed": partial(build_instructor_function, has_examples=True),
    "bm25": build_bm25_function,
    "nearest": build_nearest_function,
}
LAYOUTS = {
    "default-schema-first": partial(build_layout_function, build_function, move_schema_first),
    "nearest-schema-last": partial(build_layout_function, build_nearest_function, move_schema_last),
}


def score_row(task, function, row):
    transport = MeteredTransport()
    try:
        answer = function(row.inputs["text"], transport)
    except PostconditionError:
        answer = None
    right_count, error_count = task.count_errors(answer, row.expected)
    return transport.usage + Counter(right=right_count, errors=error_count)


def compare_contestants(task, names, rows):
    print("| contestant | right | errors | tokens per right value | uncached input tokens per row |")
    for name in names:
        score = partial(score_row, task, (CONTESTANTS | LAYOUTS)[name](task))
        first_total = score(rows[0])  # Instructor's lazy imports are not thread-safe.
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            total = sum(pool.map(score, rows[1:]), first_total)
        cells = [
            name,
            total["right"],
            total["errors"],
            round(total["tokens"] / total["right"]),
            round(total["uncached"] / len(rows)),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure_bound(task, rows, max_error_rate, calibration_row_count):
    with tempfile.TemporaryDirectory() as directory:
        function = build_function(
            task,
            examples=task.training,
            shots=SHOTS,
            max_error_rate=max_error_rate,
            calibration=f"{directory}/c.json",
        )
        print(calibrate(function, task.select_rows("calibrate", calibration_row_count), CONCURRENCY))
        answered = [row for row in evaluate(function, rows, CONCURRENCY).rows if row.outcome.ok]
    print(f"{len(answered)} of {len(rows)} rows answered, {sum(not row.correct for row in answered)} wrong")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", default="banking77", choices=list(TASK_LOADERS))
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--half", default="report", choices=["tune", "report"])
    parser.add_argument("--only", nargs="*", default=list(CONTESTANTS), choices=[*CONTESTANTS, *LAYOUTS])
    parser.add_argument("--bound", type=float)
    parser.add_argument("--calibration-rows", type=int, default=70)
    options = parser.parse_args()
    logging.disable()
    task = TASK_LOADERS[options.set]()
    rows = task.select_rows(options.half, options.rows)
    compare_contestants(task, options.only, rows)
    if options.bound:
        measure_bound(task, rows, options.bound, options.calibration_rows)


if __name__ == "__main__":
    main()
