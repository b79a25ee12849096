"""A support agent whose refund tool is guarded. An invalid call is rejected, with a reason for the model."""

from llm_contracts import ensures, prompt, requires, run

SYSTEM_PROMPT = (
    "You are a shop's support agent. Use the tools. Refund only delivered orders, at most their price."
)
ORDERS = {"A1259": {"price": 75.5, "status": "delivered"}}


def look_up(order: str) -> dict:
    """Get an order's price and status."""
    return ORDERS.get(order, {"error": "no such order"})


@requires(
    lambda tool_calls: any(call.name == "look_up" for call in tool_calls),
    "Call look_up for this order first.",
)
@requires(
    lambda order, amount: order in ORDERS and 0 < amount <= ORDERS[order]["price"],
    "Refund more than 0, and at most the price that look_up gave.",
)
def refund(order: str, amount: float) -> str:
    """Pay money back to the customer."""
    return f"Refunded {amount:.2f}."


@ensures(lambda result: len(result.split()) <= 25, "Use at most 25 words.")
def support(message: str) -> str:
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": message}]
    return prompt(messages, tools=[look_up, refund], model="smollm3:3b", temperature=0, max_tokens=120)


def main():
    outcome = run(support, "Please give me my money back for order A1259.")
    for call in outcome.refused_tool_calls:
        print(f"refused: {call.name}({call.arguments}): {call.violations[0].rule}")
    for call in outcome.tool_calls:
        print(f"ran: {call.name}({call.arguments}) -> {call.result}")
    print("answer:", outcome.value)
    return outcome


if __name__ == "__main__":
    main()
