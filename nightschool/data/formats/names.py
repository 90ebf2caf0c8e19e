"""The usual names of columns. Of those that a row has, the first listed is used."""

QUESTION = ("question", "problem", "prompt", "query", "instruction", "input", "questions")
CHAT = ("messages", "conversations", "conversation")
INPUT = (
    *("text", "sentence", "utterance", "review", "comment", "message", "content", "inputs"),
    *("question_stem", "ctx", "goal"),
)
"""Names of the text to classify or to extract from, in a row that has no question."""
PAIRS = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("text1", "text2"), ("question", "sentence"), ("premise", "question")),
    *(("subject", "body"), ("subject", "message"), ("subject", "description")),
    *(("title", "body"), ("title", "description"), ("claim", "evidence")),
)
"""Two texts that make one question. Each is shown after its name."""
CONTEXT = (
    *("context", "passage", "paragraph", "paragraphs", "article", "story", "document"),
    *("pre_text", "table_title", "table", "post_text"),
)
"""What a question is about. Each that a row has is put before it."""

ANSWER = (
    *("final_answer", "answer", "expected_answer", "correct_answer", "ground_truth"),
    *("reward_model.ground_truth", "target", "answers", "golden_answers"),
)
RIGHT_CHOICE = ("answer_key", "correct", "label", "answer_idx", "answer_index", "gold", "cop")
"""Names of the answer in a row with options. Without options, they more likely hold a verdict."""
REPLY = ("response", "completion", "output")
SOLUTION = ("solution", "rationale", "reasoning", "explanation", *REPLY)
THINKING = ("reasoning_content", "thinking", "chain_of_thought", "complex_cot", "reasoning")
RUBRIC = ("rubric", "criteria")

CHOICES = ("choices", "options", "endings", "answer_choices")
OPTION_PREFIXES = ("", "option", "choice", "answer", "ending")
"""What stands before the letter or the number, where each option has a column."""
PREFIX_BESIDE = {"cop": "op", "goal": "sol"}
"""Prefixes that mean options only beside a certain column, as in MedMCQA and PIQA."""

SYSTEM = ("system", "system_prompt", "system_message")
HISTORY = ("history", "chat_history")
TOOLS = ("tools", "functions")
TAGS = ("tags", "data_source")
IMAGE = ("image", "image_path", "image_url")
"""A row may give its one image in two ways, such as by its bytes and by its address."""
MORE_IMAGES = ("images", *(f"image_{number}" for number in range(27)))
MEDIA = ("audio", "video", "videos")

ENTRY_POINT = ("entry_point",)
STARTER_CODE = ("starter_code",)
TEST_SETUP = ("test_imports", "test_setup_code")
DATABASE = ("db_id", "database", "db")

# Names that are particular to a grader. Those of answers and solutions come before the usual ones.
OWN_ANSWER = {
    "label": ("label_text", "label_name", "label", "gold_label", "intent", "stance"),
    "set": ("labels",),
    "json": ("json", "slots", "entities"),
    "ranking": ("ranking", "relevance"),
    "code": ("tests", "test", "test_list", "test_code", "unit_tests", "test_cases", "input_output"),
    "sql": ("sql_query", "gold_sql", "query", "sql"),
    "judge": ("reference", "reference_answer"),
    "none": (*REPLY, "reply", "solution", "summary"),
}
LAST_RESORT = {"label": (*REPLY, "category", "class", "sentiment", "topic"), "set": ("label",)}
"""Names of the answer that come after the usual ones."""
OWN_SOLUTION = {"code": ("canonical_solution", "solution", "code", "solutions")}
OWN_CONTEXT = {"sql": ("evidence", "external_knowledge")}
DISTRACTOR = dict.fromkeys(("math", "choice"), ("incorrect_answer", "wrong_answer", "distractor"))
OWN_CHOICES = {"ranking": ("candidates", "items", "documents", "passages")}
