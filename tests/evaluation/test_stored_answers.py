import tracemalloc

from nightschool.data.tables import ANSWERS, read_rows, write_rows
from nightschool.evaluation.scores import score
from nightschool.evaluation.stored_answers import stored_answers, with_text


def test_scores_need_none_of_the_long_text_and_a_few_rows_can_have_it(tmp_path):
    def row(n):
        texts = dict.fromkeys(("question", "response", "extracted", "answer"), f"{n:04}" * 5000)
        flags = dict.fromkeys(("formatted", "truncated", "grader_failed", "prompt_too_long"), False)
        graded = {"grader": "code", "correct": n % 4 == 0, "score": 0.5, "tokens": n, "calls": 0}
        return texts | flags | graded

    write_rows(path := tmp_path / "answers.parquet", map(row, range(200)), ANSWERS)
    whole = read_rows(path)
    figures = score(whole)
    tracemalloc.start()
    try:
        answers = stored_answers(path)
        assert score(answers) == figures
        assert tracemalloc.get_traced_memory()[1] < 200 * 5000
    finally:
        tracemalloc.stop()
    assert with_text([answers[199], answers[3], answers[199]]) == [whole[n] for n in (199, 3, 199)]
    assert with_text([answers[3]], lambda text: text[:4])[0]["response"] == "0003"
