"""Detect an answer that violates a postcondition, and repair it."""

from llm_contracts import checks, ensures, prompt, run


@ensures(checks.words(at_most=12))
def explain(topic: str) -> str:
    return prompt(f"Explain {topic}.", model="smollm2:1.7b", temperature=0)


def main():
    outcome = run(explain, "photosynthesis")
    for number, attempt in enumerate(outcome.attempts, 1):
        print(f"attempt {number}: {attempt.reply}")
        for violation in attempt.violations:
            print(f"    broke: {violation}")
    print("accepted:", outcome.value)
    return outcome


if __name__ == "__main__":
    main()
