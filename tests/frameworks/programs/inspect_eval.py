"""Usage: inspect_eval.py PROVIDER CONFIG COMMAND

Evaluates two epochs of a sample with the file `factor`, in which a scripted model calls the bash
tool once. Prints each epoch's output of that call as JSON.
"""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

provider, config, command = sys.argv[1:]


def reply(messages, *_):
    output = ModelOutput.for_tool_call("scripted", "bash", {"command": command})
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("scripted", messages[-1].text)
    output.usage = ModelUsage()  # or else Inspect downloads a tokenizer to count with
    return output


task = Task(
    dataset=[Sample("Multiply.", files={"factor": "6"})],
    solver=[use_tools(bash()), generate()],
    sandbox=(provider, config),
    epochs=2,
)
[log] = eval(task, model=get_model("mockllm/model", custom_outputs=reply), display="none")
assert log.status == "success", log.error.traceback
print(json.dumps([sample.output.completion.strip() for sample in log.samples]))
