"""Probes of ingest and curate."""

from ..inputs import problem

SPLITS = ("train", "dev", "gate", "test", "benchmark")


def ingest(workspace):
    rows = [
        {"question": "How many eggs?", "answer": "6 * 2 = <<6*2=12>>12\n#### 12"},
        {"question": "  How many\u00a0hens? ", "answer": "Count them.\n#### 1,200"},
        {"question": "Half of 5?", "answer": 2.5},
        {"system": "Be brief.", "question": "Half of 8?", "answer": 4},
        {"question": "Which is even?", "choices": ["3", "4"], "answer": "B"},
        {"question": "No answer?", "answer": None},
    ]
    workspace.write_lines("data/sums/a.jsonl", rows)
    workspace.write("data/sums/b.csv", 'Problem;Solution\nA third?;"So \\boxed{1/3}."\n;7\n')
    quiz = [{"question": "Capital of Norway?", "choices": ["Rome", "Oslo"], "answer": "B"}]
    workspace.write_lines("data/quiz.jsonl", quiz)
    workspace.write_lines("data/open.jsonl", [{"prompt": "What is 7 + 8?"}])
    sources = [
        {"path": "data/sums", "cap": 3, "tags": ["sums"]},
        {"path": "data/quiz.jsonl", "grader": "choice", "role": "benchmark", "name": "quiz"},
        {"path": "data/open.jsonl", "unlabelled": True},
    ]
    data = {"sources": sources, "max_set_aside": 0.5}
    manifest = workspace.run("ingest", data=data, rl={"majority_reward": 1.0})
    columns = "id question answer solution source tags grader extra role cap file line"
    return {
        "counts": manifest["counts"],
        "problems": workspace.read_table("ingest/problems", columns),
        "set_aside": workspace.read_table("ingest/set_aside", "file line"),
    }


def curate(workspace):
    story = "A farmer plants 12 rows of apple trees with 9 trees in each row of the old orchard. "
    train = "A train leaves the coast at noon and covers 80 miles in each hour of its long trip. "
    cases = [(f"What is {n} + {n * n}?", str(n + n * n), {}) for n in range(16)]
    cases += [(f"Twice {n}?", str(2 * n), {"source": "capped", "cap": 3}) for n in range(8)]
    cases += [
        ("what is  1 + 1?", "2", {"solution": "One and one."}),
        ("What is 2 + 4?", "7", {}),
        (f"{story}How many trees are there?", "108", {}),
        (f"{story}How many trees are there in all?", "108", {}),
        (f"{train}How far is it at two?", "160", {"role": "benchmark"}),
        (f"{train}So how far is it at two?", "160", {"role": "train"}),
        ("Which one?", "Z", {"grader": "choice", "extra": '{"choices": ["Rome", "Oslo"]}'}),
    ]
    place = {"grader": "math", "role": "split", "cap": None, "file": "rows.jsonl"}
    rows = [
        problem(question, answer, line=line, **place | fields)
        for line, (question, answer, fields) in enumerate(cases, start=1)
    ]
    workspace.write_table("ingest/problems", rows)
    manifest = workspace.run("curate", curate={"splits": {"dev": 0.2, "gate": 0.2, "test": 0.2}})
    return {
        "counts": manifest["counts"],
        "audit": manifest["audit"],
        **{split: workspace.read_table(f"curate/{split}", "question solution") for split in SPLITS},
        "dropped": workspace.read_table("curate/dropped", "line split matched_line"),
    }


PROBES = {"stage ingest": ingest, "stage curate": curate}
