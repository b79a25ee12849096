"""Equivalent model calls for llm_contracts and each peer library, written as its documentation advises."""

import os

from pydantic import BaseModel, create_model, model_validator

from llm_contracts import Repair, Resample, contract, ensures, prompt

os.environ |= {"OTEL_SDK_DISABLED": "true", "LOGFIRE_SEND_TO_LOGFIRE": "false", "DO_NOT_TRACK": "1"}
MAX_ATTEMPTS = 3


def build_contracted_function(
    client, model, output_type, rules=(), *, is_async=False, strategy=None, **params
):
    """Return a function that maps messages to an answer of `output_type` that satisfies `rules`."""

    def build_prompt(messages):
        return prompt(messages, client=client, model=model, **params)

    async def build_prompt_async(messages):
        return prompt(messages, client=client, model=model, **params)

    function = contract(attempts=MAX_ATTEMPTS, strategy=strategy or Repair())(
        build_prompt_async if is_async else build_prompt
    )
    for description, check in reversed(rules):
        function = ensures(check, description)(function)
    return ensures(output_type)(function)


def build_resampling_function(*args, **kwargs):
    """Return a contracted function that uses rejection sampling, which is Mellea's default strategy."""
    return build_contracted_function(*args, strategy=Resample(), **kwargs)


def build_validated_model(output_type, rules) -> type[BaseModel]:
    """Return a Pydantic model that validates `rules`, for the peers. `str` becomes a model with one field."""

    def validate_rules(self):
        value = self.text if output_type is str else self
        if violations := [description for description, check in rules if not check(value)]:
            raise ValueError(" ".join(violations))
        return self

    validators = {"validate_rules": model_validator(mode="after")(validate_rules)}
    if output_type is str:
        return create_model("Sentence", text=(str, ...), __validators__=validators)
    return create_model(output_type.__name__, __base__=output_type, __validators__=validators)


def append_rules(messages, rules):
    """Return `messages` with the descriptions of `rules` in the last one, since the peers do not add them."""
    if not rules:
        return messages
    rule_text = "\n".join(description for description, _ in rules)
    return [*messages[:-1], {"role": "user", "content": f"{messages[-1]['content']}\n\n{rule_text}"}]


def build_instructor_function(
    client, model, output_type, rules=(), *, is_async=False, mode="JSON_SCHEMA", **params
):
    import instructor

    instructor_client = instructor.from_openai(client, mode=instructor.Mode[mode])
    response_model = build_validated_model(output_type, rules)

    def call_model(messages):
        return instructor_client.chat.completions.create(
            model=model,
            messages=[dict(message) for message in append_rules(messages, rules)],
            response_model=response_model,
            max_retries=MAX_ATTEMPTS - 1,
            **params,
        )

    return (lambda messages: call_model(messages).text) if output_type is str else call_model


def build_pydantic_ai_function(client, model, output_type, rules=(), *, is_async=True):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    chat_model = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))
    agent = Agent(
        chat_model,
        output_type=NativeOutput(build_validated_model(output_type, rules)),
        retries=MAX_ATTEMPTS - 1,
    )

    async def call_model(messages):
        return (await agent.run(append_rules(messages, rules)[-1]["content"])).output

    return call_model
