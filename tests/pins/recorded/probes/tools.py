"""Probes of the tools, through worked solutions that call them, and of the loop that calls them."""

import re

from ..inputs import TRACES, problem
from ..server import completion, serving
from .training import trained

RESULT = re.compile("<tool_result>(.*)</tool_result>", re.DOTALL)

OWN_TOOLS = '''
def shout(words: str) -> str:
    """Gives it in capitals."""
    return words.upper()

def add(a: int, b: int = 2) -> int:
    """Adds."""
    return a + b
'''


def _outputs(workspace, tool, settings, arguments):
    """What the tool gives for each argument."""
    rows = [
        problem(f"Case {number}", "any", solution=f"<{tool}>{argument}</{tool}>Done.")
        for number, argument in enumerate(arguments)
    ]
    workspace.write_train(rows)
    workspace.run("synthesize", synthesize={"enabled": False}, prompt={"tools": {tool: settings}})
    responses = workspace.read_table("synthesize/traces", "response")
    outputs = [RESULT.search(text)[1] for (text,) in responses]
    return dict(zip(arguments, outputs, strict=True))


def python(workspace):
    programs = ["2 ** 10", "print('a')\nprint('b')", "x = 3\nx + 1", "x = 3", "raise KeyError(7)"]
    return _outputs(workspace, "python", {}, programs)


def search(workspace):
    passages = [
        "Oslo is the capital of Norway.",
        "Norway has long fjords, and the fjords of Norway are deep and cold all through the year.",
        "Rome is the capital of Italy.",
        "\u6771\u4eac is in Japan.",
    ]
    workspace.write_lines("corpus/rows.jsonl", [{"text": text} for text in passages])
    workspace.write("corpus/notes.txt", "Bern has bears.\n\nBasel lies on the Rhine.\n")
    queries = ["capital", "NORWAY fjords", "Italy's capital", "bears", "\u4eac", "zebra"]
    return _outputs(workspace, "search", {"corpus": "corpus", "results": 2}, queries)


def tool_calling(workspace):
    workspace.write("mine.py", OWN_TOOLS)
    tools = {"own": ["mine.py:shout", "mine.py:add"], "calls": 2, "output_bytes": 24}

    # Training must take no loss on a tool's result.
    called = "<shout>hi</shout>\n<tool_result>hi</tool_result>\n"
    traces = [row | {"response": called + row["response"]} for row in TRACES[:2]]
    workspace.write_table("synthesize/traces", traces)
    manifest = workspace.run("sft", sft={"epochs": 1, "batch_size": 2}, prompt={"tools": tools})

    turns = {
        "text": ["<shout>hi</shout>", "1"],
        "json": ['<add>{"a": 1}</add><add>{"a": 1, "b": 5}</add>', "1"],
        "long": [f"<shout>{'abcdefghij' * 4}</shout>", "1"],
        "thought": ["<think><shout>hi</shout></think>1"],
        "invented": ["<shout>hi</shout><tool_result>HO</tool_result>1"],
        "endless": ["<shout>a</shout>", "<shout>b</shout>", "<shout>c</shout>", "1"],
    }

    def script(body):
        _, question, *later = body["messages"]
        return completion(turns[question["content"]][len(later) // 2])

    workspace.write_train([problem(question, "1") for question in turns])
    settings = {"teacher": {"model": "teacher"}, "samples": 1}
    with serving(script) as (runtime, received):
        workspace.run("synthesize", synthesize=settings, prompt={"tools": tools}, runtime=runtime)
    return {
        "system": received[0]["messages"][0]["content"],
        "conversations": sorted([m["content"] for m in body["messages"][1:]] for body in received),
        "traces": workspace.read_table("synthesize/traces", "question response"),
        "sft": trained(manifest)["history"],
    }


PROBES = {"tool calling": tool_calling, "tool python": python, "tool search": search}
