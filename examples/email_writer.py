"""Write an email by rejection sampling, with judged, code and hidden conditions, and a fallback."""

from llm_contracts import Outcome, Resample, contract, ensures, prompt


def use_first_sample(outcome: Outcome[str]) -> str:
    print("No sample kept the contract, so the first one stands.")
    for number, attempt in enumerate(outcome.attempts, 1):
        print(f"sample {number}: {attempt.reply!r}")
        for violation in attempt.violations:
            print(f"    broke: {violation}")
    return outcome.attempts[0].reply


@contract(strategy=Resample(), attempts=5, fallback=use_first_sample)
@ensures("The email has a salutation.")
@ensures(lambda result: result == result.lower(), "Use only lower-case letters.")
@ensures("The email does not mention purple elephants.", hidden=True)
def write_email(name: str, notes: str) -> str:
    return prompt(f"Write a two-sentence email to {name} from these notes: {notes}", model="smollm3:3b")


def main():
    email = write_email("Olivia", "thank her for organising the lab's summer picnic")
    print(email)
    return email


if __name__ == "__main__":
    main()
