"""The return values that a check may have, and its single evaluation."""

import asyncio
import dataclasses
import enum
import io
import re
import subprocess
import sys

import pytest

from llm_contracts import PostconditionError, PreconditionError, contract, ensures, prompt, requires, run


def numbers() -> list[int]:
    return prompt("List numbers.")


async def numbers_async() -> list[int]:
    return prompt("List numbers.")


async def is_positive(number):
    return number > 0


async def returns_unawaited(result):
    return is_positive(result[0])


async def tests_unawaited(result):
    return all(is_positive(number) for number in result)


tests_unawaited.__test__ = False


def returns_a_message(result):
    return True if min(result) > 0 else "One is negative."


def only_asserts(result):
    assert result


def only_refuses(result):  # noqa: RET503
    if not result:
        return False


@dataclasses.dataclass
class Review:
    approved: bool


@pytest.mark.parametrize(
    ("check", "expected_hint"),
    [
        (lambda result: [number > 0 for number in result], "all()"),
        (lambda result: {number > 0 for number in result}, "all()"),
        (lambda result: (result[0] > 0, result[1] > 0), "all()"),
        (lambda result: [re.match("x", str(number)) for number in result], "all()"),
        (lambda result: map(bool, result), "all()"),
        (lambda result: filter(None, result), "all()"),
        (lambda result: {"valid": False, "why": "negative"}, "['valid']"),
        (lambda result: (len(result) - 2, "too few"), "bool(...)"),
        (lambda result: Review(approved=False), "one of its fields"),
        (lambda result: ValueError("negative"), "Raise it"),
        (lambda result: result.count, "count(...)"),
        (lambda result: all(number.is_integer for number in map(float, result)), "is_integer(...)"),
        (lambda result: float("nan"), "NaN"),
        (lambda result: all(is_positive(number) for number in result), "await"),
        (lambda result: [(number > 0, "negative") for number in result], "all()"),
        (lambda result: enum.Enum("Verdict", "PASS FAIL").FAIL, "Compare it"),
        (lambda result: enum.Enum("Verdict", "GOOD NOPE").NOPE, "Compare it"),
        (lambda result: {"acceptable": False, "why": "negative"}, "['acceptable']"),
        (lambda result: min(result) > 0 or "One is negative.", "(False, message)"),
        (returns_a_message, "(False, message)"),
        (returns_unawaited, "await"),
        (tests_unawaited, "await"),
        (only_asserts, "-> None"),
        (only_refuses, "return True"),
    ],
)
def test_a_malformed_check_is_an_error_that_shows_the_fix(fake, check, expected_hint):
    fake.set_replies([-1, -2])
    with pytest.raises(TypeError) as raised:
        asyncio.run(ensures(check)(numbers_async)())
    assert expected_hint in str(raised.value)
    assert len(fake.requests) == 1


@pytest.mark.parametrize(
    "check",
    [
        lambda result: result,
        lambda result: [number for number in result if number],
        lambda result: re.search(r"\d", str(result)),
        lambda result: str(result).strip("[]"),
        lambda result: (bool(result), "Give some."),
    ],
)
def test_truthiness_decides_other_return_values(fake, check):
    fake.set_replies([], [1])
    assert ensures(check)(numbers)() == [1]


def test_booleans_in_the_answer_are_not_verdicts(fake):
    fake.set_replies([False])
    assert ensures(lambda result: result)(ensures(list[bool])(numbers))() == [False]


def test_a_pair_gives_the_reason(fake):
    fake.set_replies([-1], [1])
    assert ensures(lambda result: (min(result) > 0, "one is negative"))(numbers)() == [1]
    assert "one is negative" in fake.get_prompt_text(1)
    with pytest.raises(PreconditionError, match="too much"):
        requires(lambda amount: (amount < 5, "too much"))(lambda amount: amount)(9)


def test_an_optimized_out_assert_does_not_pass(tmp_path):
    program = "from llm_contracts import ensures\ndef check(result) -> None:\n    assert result > 5\nensures(check)(lambda: 1)()"
    (tmp_path / "app.py").write_text(program)
    result = subprocess.run([sys.executable, "-O", tmp_path / "app.py"], capture_output=True, text=True)
    assert "`python -O` removes" in result.stderr


def test_a_lambda_runs_once_and_short_circuits(fake):
    checked_values = []

    def is_safe(number):
        checked_values.append(number)
        return number != 2

    fake.set_replies([1, 2, 3])
    outcome = run(contract(attempts=1)(ensures(lambda result: all(is_safe(n) for n in result))(numbers)))
    assert checked_values == [1, 2]
    assert outcome.attempts[0].violations[0].paths == ((1,),)


def test_a_lambda_without_effects_names_every_wrong_item(fake):
    fake.set_replies([1, -2, 3, -4])
    outcome = run(contract(attempts=1)(ensures(lambda result: all(n > 0 or n == 3 for n in result))(numbers)))
    assert outcome.attempts[0].violations[0].paths == ((1,), (3,))


def test_a_property_is_read_once():
    class Answer:
        reads = 0

        @property
        def size(self):
            self.reads += 1
            return 9

    answer = Answer()
    with pytest.raises(PostconditionError, match="result.size was 9, must be under 5"):
        ensures(lambda result: result.size < 5)(lambda: answer)()
    assert answer.reads == 1


def test_a_lambda_reads_current_closure_values():
    limit = 1
    small = ensures(lambda result, *, spare=0: result <= limit + spare)(lambda: 5)
    assert not run(small).ok
    limit = 9
    assert small() == 5


@pytest.mark.parametrize("banned", [iter(["damn"]), (word for word in ["damn"]), io.StringIO("damn")])
def test_a_check_cannot_exhaust_an_argument(fake, banned):
    fake.set_replies("damn")
    polite = ensures(lambda result, banned: not any(word in result for word in banned))(
        lambda banned: prompt("Hi")
    )
    with pytest.raises(TypeError, match="`banned`.*only once"):
        polite(banned)


def test_a_check_may_inspect_a_file_without_reading_it():
    assert requires(lambda file: not file.closed)(lambda file: file.read())(io.StringIO("text")) == "text"


def test_a_def_is_described_by_its_docstring_or_name_and_never_its_source(fake):
    def is_clean(result):
        return result != "bad" and "BLUEBIRD" not in result

    def is_long(result):
        """Write more.

        BLUEBIRD is for us.
        """
        return len(result) > 3

    fake.set_replies("bad", "good")
    assert ensures(is_clean)(ensures(is_long)(lambda: prompt("Hi")))() == "good"
    feedback = fake.get_prompt_text(1)
    assert "is_clean" in feedback
    assert "Write more." in feedback
    assert "BLUEBIRD" not in feedback


def test_descriptions_take_attributes_items_and_formats(fake):
    class Writer:
        limit = 0.5

        @ensures(lambda result: True, 'Under {self.limit:.0%} in {style["tone"]} {words[0]}, as {"a": 1}.')
        def write(self, style, words):
            return prompt("Hi")

        @ensures(lambda result: True, "Under {self.limt}.")
        def misspelt(self):
            return prompt("Hi")

    fake.set_replies("ok")
    Writer().write({"tone": "dry"}, ["prose"])
    assert 'Under 50% in dry prose, as {"a": 1}.' in fake.get_prompt_text(0)
    with pytest.raises(TypeError, match="self.limt"):
        Writer().misspelt()


def test_deferred_annotations(fake):
    def is_named(result: Later, text: Missing) -> bool:  # noqa: F821
        return result.name == text

    @ensures(is_named)
    def find(text: Missing) -> Later:  # noqa: F821
        return prompt(text)

    @ensures(int)
    def count(text: Missing):  # noqa: F821
        return 1

    @dataclasses.dataclass
    class Later:
        name: str

    fake.set_replies({"name": "Li"})
    assert (find("Li"), count("")) == (Later("Li"), 1)


@pytest.mark.parametrize(
    "check",
    [
        lambda result: all((number > 0, "negative") for number in result),
        lambda result: (result[0] > 0, "negative") and len(result) == 1,
        lambda result: (result[0] > 0, "negative") or len(result) == 2,  # noqa: SIM222
    ],
)
def test_a_pair_in_a_boolean_context_is_an_error(check):
    with pytest.raises(TypeError, match="every pair is true"):
        ensures(check)(lambda: [-1])()


def test_a_pair_as_the_last_operand_is_the_verdict():
    outcome = run(ensures(lambda result: len(result) == 1 and (result[0] > 0, "negative"))(lambda: [-1]))
    assert outcome.best.violations[0].reason == "negative"


def test_tracing_runs_no_assignment_that_python_would_skip():
    assert run(ensures(lambda result: all((last := n) > 0 for n in result) or last == -1)(lambda: [-1, 2])).ok


def test_a_lambda_in_a_class_reads_its_private_attribute():
    class Counter:
        __limit = 3

        @ensures(lambda self, result: result < self.__limit)
        def count(self, number):
            return number

    assert [run(Counter().count, number).ok for number in (1, 5)] == [True, False]


def test_none_passes_only_by_annotation_with_or_without_source():
    def search_digit(result):
        return re.search(r"\d", result)

    namespace = {}
    exec(
        "def bare(result): pass\ndef passes(result) -> None: pass\ndef fails(result) -> bool: pass", namespace
    )
    checks = (search_digit, namespace["fails"], namespace["passes"])
    assert [run(ensures(check)(lambda: "a")).ok for check in checks] == [False, False, True]
    with pytest.raises(TypeError, match="either verdict"):
        ensures(namespace["bare"])(lambda: "a")()


def test_an_enum_member_built_from_the_answer_passes():
    assert ensures(lambda result: enum.Enum("Color", {"RED": "red"})(result))(lambda: "red")() == "red"


@pytest.mark.parametrize(
    "check", [lambda result, gold: result.index(gold) >= 0, lambda result, gold: int(gold)]
)
def test_a_built_in_error_does_not_quote_an_argument_to_the_model(fake, check):
    fake.set_replies(["a"])
    run(ensures(check)(ensures(list[str])(lambda gold: prompt("Hi"))), "GOLD")
    assert "GOLD" not in fake.get_prompt_text(1)


def test_a_check_cannot_exhaust_an_object_with_only_next():
    class Tickets:
        def __next__(self):
            return 1

    with pytest.raises(TypeError, match="only once"):
        requires(lambda tickets: next(tickets) > 0)(lambda tickets: "Done.")(Tickets())


def test_a_lambda_may_unpack_in_a_comprehension():
    check = ensures(lambda result: all(*row for row in result))
    assert [run(check(lambda rows: rows), rows).ok for rows in ([[1]], [[1], [0]])] == [True, False]
