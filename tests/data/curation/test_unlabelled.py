from nightschool.data.tables import read_problems

STORY = "Natalia sold clips to 48 of her friends in April. How many are left if she had 60 clips?"
RENAMED = STORY.replace("Natalia", "Omar").replace("her", "his").replace("she", "he")


def drops(result):
    return sorted((row["source"], row["line"], row["reason"]) for row in result.dropped)


def test_they_go_to_train_and_a_blank_answer_elsewhere_does_not(curate, row):
    rows = [row(f"What is {n} + 1?", "", "unlabelled", cap=20) for n in range(30)]
    result = curate([*rows, row("What is left?", "")])
    train = read_problems(result.folder / "train.parquet")
    assert [problem.labelled for problem in train if problem.source != "filler"] == [False] * 20
    assert result.manifest["dropped"] == {"bad reference": 1, "over the cap": 10}


def test_a_labelled_copy_wins_and_is_not_disputed(curate, row):
    copies = [row(STORY, "", "unlabelled", source="a"), row(RENAMED, "", "unlabelled", source="b")]
    result = curate([*copies, row(STORY, 12, cap=5)])
    assert [r["answer"] for r in result.rows("train") if r["source"] != "filler"] == ["12"]
    assert drops(result) == [("a", 1, "duplicate"), ("b", 1, "near duplicate")]


def test_held_out_problems_and_their_rewordings_are_kept_out(curate, row):
    questions = [STORY.upper(), RENAMED, STORY.replace("48", "47"), RENAMED.replace("48", "47")]
    rows = [row(question, "", "unlabelled", line=n) for n, question in enumerate(questions)]
    result = curate([*rows, row(STORY, 12, "test")])
    assert result.questions("test") == {STORY}
    assert [reason for *_, reason in drops(result)] == [*["contamination"] * 2, "near duplicate"]


def test_an_unlabelled_row_does_not_join_labelled_ones_with_different_answers(curate, row):
    gone = STORY.replace("left", "gone")
    result = curate([row(STORY, 12), row(gone, 48), row(RENAMED, "", "unlabelled")])
    assert result.questions("train") == {STORY, gone}
