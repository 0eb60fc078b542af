"""Runs a scripted CodeAgent on its E2B executor, and prints what it saw as JSON."""

import json

from smolagents import ChatMessage, CodeAgent, Model, tool

STEPS = [
    "import os; x = triple(given); print(os.environ['E2B_SANDBOX'])",
    "1 / 0",
    "final_answer({'product': x * 7})",
]


class Scripted(Model):
    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>{STEPS.pop(0)}</code>")


@tool
def triple(number: int) -> int:
    """Triples a number.

    Args:
        number: The number.
    """
    return 3 * number


with CodeAgent(
    [triple], Scripted(), executor_type="e2b", additional_authorized_imports=["numpy"]
) as agent:
    answer = agent.run("Multiply.", additional_args={"given": 2})
    printed, failed, _ = agent.memory.steps[1:]
print(json.dumps({"answer": answer, "printed": printed.observations, "error": str(failed.error)}))
