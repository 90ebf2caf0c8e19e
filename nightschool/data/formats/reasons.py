"""The reasons for which a row is set aside. `CURES` tells the user what to do about each."""

CURES: dict[str, str] = {}


def _reason(reason: str, cure: str) -> str:
    CURES[reason] = cure
    return reason


TOO_LONG = _reason("too long", "Shorten the row, or raise data.limits.row_characters.")
TOO_DEEP = _reason("nested too deeply", "Flatten the row, or raise data.limits.nesting.")
BAD_JSON = _reason("not valid JSON", "Write one whole JSON object on each line.")
NOT_OBJECT = _reason("not a JSON object", 'Write each row as {"question": ..., "answer": ...}.')
TWIN_COLUMNS = _reason("two columns have one name", "Rename or remove one of them.")
BAD_QUOTES = _reason(
    "unbalanced quotes", "Put quotes around the whole cell, and double those inside it."
)
EXTRA_CELLS = _reason(
    "more cells than the header", "Put quotes around a cell that holds the delimiter."
)
DAMAGED_TEXT = _reason("damaged text", "Save the file as UTF-8, or set the source's encoding.")
NOT_TEXT = _reason(
    "a cell holds no single text", "Name the part that you want in columns, or use a transform."
)
STRUCTURED = _reason(
    "the answer is an object",
    "If it describes a check, write a grader of your own, as in grader: plugins/mine.py:grade. "
    "If a reply should be that object, set the source's grader to json. If a part of it is the "
    "answer, name that in columns.answer, as in COLUMN.KEY.",
)
SEVERAL_NUMBERS = _reason(
    "the answer lists different numbers",
    "Set the source's grader to set if a reply must give them all, or to exact if any one will do.",
)
PLACEHOLDER = _reason(
    "a placeholder stands for the answer",
    "Such rows have nothing to check. If the word is a real answer, set the grader to exact.",
)
LEFT_OUT = _reason("left out by the transform", "It returned no row for them.")
NO_SUCH_LABEL = _reason("the label is not in labels", "Add it to the source's labels, or mend it.")
NOT_JSON = _reason("the answer is not JSON", "Mend it, or name another column in columns.answer.")
NOT_RANKING = _reason(
    "the ranking repeats an item",
    "List each item once, best first, or give an object from each item to its relevance.",
)
FLAGS = _reason(
    "the set is a list of flags or of words' tags",
    "Turn them into the items' names with a transform.",
)
BAD_EXAMPLE = _reason("the reply's label is false", "It is marked as one not to imitate.")
NO_REPLY = _reason(
    "no reply",
    "End the conversation with the assistant's turn, or name the reply's column in columns.answer.",
)
NO_QUESTION = _reason("no question", "Fill it in, or name its column in columns.question.")
NO_ANSWER = _reason(
    "no answer",
    "Fill it in, name its column in columns.answer, or end the solution with \\boxed{} or ####. "
    "If the source has no answers at all, set its unlabelled to true.",
)
NO_REFERENCE = _reason(
    "no reference or rubric", "Fill it in, or name its column in columns.answer."
)
PROSE = _reason(
    "the answer is prose",
    "End it with \\boxed{} or ####, or name the column of the final answer in columns.answer. "
    "To train on such replies as they are, set the source's grader to none.",
)
TWO_ANSWERS = _reason("the solution ends in another answer", "Correct one of the two.")
BAD_CHAT = _reason(
    "not a usable conversation",
    "Give messages whose roles are system, user, assistant or tool, or mend them in a transform.",
)
UNWEIGHTED = _reason(
    "a reply has weight 0",
    "SFT would train on it all the same. Leave out such rows, or their weights, with a transform.",
)
MEDIA = _reason(
    "the row has an image or other media",
    "Images in a user's turn are read if model.name is a vision-language model, as in "
    "docs/images.md, and other media never are. Leave such rows out with a transform, or remove "
    "the media there if the question can be answered without it.",
)
NO_IMAGE = _reason(
    "the image is missing", "Put it there, or name the folder that paths start at in images.folder."
)
BAD_IMAGE = _reason("unusable image", "Save it again as one PNG, JPEG, WebP or TIFF picture.")
IMAGE_TOO_LARGE = _reason(
    "the image is too large", "Shrink it, or raise data.limits.image_megapixels or image_megabytes."
)
IMAGE_OUTSIDE = _reason(
    "the image is outside the source's folder",
    "Move it there, or name the folder that holds it, or a link to it, in images.folder.",
)
IMAGE_ADDRESS = _reason(
    "the image is given by an address", "Download it, or set the source's images.fetch to true."
)
IMAGE_COUNT = _reason(
    "the images and their places differ in number",
    "Give one image for each <image> or empty image part. Name their column in columns.images.",
)
DECIMAL_COMMA = _reason(
    "ambiguous decimal comma",
    "Set the source's decimal to comma if 3,5 means 3.5, or to point to keep it as written.",
)
DATE = _reason(
    "the answer looks like a date",
    "A spreadsheet makes dates of 3-4 and 1/2: format the column as text and type them again. "
    "If dates are meant, set the source's grader to exact.",
)
SIGN = _reason("ambiguous sign", "Write (3) or 3- as -3 if it is negative, and as 3 if not.")
TOTALS = _reason("a row of totals", "Delete it.")
CELL_ERROR = _reason("a spreadsheet error", "Format the cell as text, and type it again.")
NO_SUCH_CHOICE = _reason(
    "the answer names no single option",
    "Give the option's letter or its text. If answers are numbers, set first_choice to 0 or 1.",
)
NO_FIRST_CHOICE = _reason(
    "the answer is a position, from 0 or from 1",
    "Set the source's first_choice to the number of the first option.",
)
NUMBERED_OPTIONS = _reason(
    "the answer is in numbers that the options do not show",
    "Set the source's grader to choice for one option, or give the options' texts in a transform.",
)
SEVERAL_CHOICES = _reason(
    "the answer names several options", "If a reply must give them all, set the grader to set."
)
HIDDEN_CHOICES = _reason(
    "the answer names an option, and the options are not shown",
    "Set the source's grader to choice.",
)
BAD_CHOICES = _reason(
    "unusable options", "Give a list of 2 to 26 texts, or name the columns in columns.choices."
)
NO_TESTS = _reason("no tests", "Fill them in, or name their column in columns.answer.")
BAD_TESTS = _reason(
    "unusable tests", 'Give Python test code, or a list of {"input": ..., "output": ...} texts.'
)
NO_QUERY = _reason(
    "no query",
    "Fill it in, or name its column in columns.answer. "
    "If the source has no queries at all, set its unlabelled to true.",
)
NO_DATABASE = _reason(
    "the row names no single database",
    "Give the name of one file under sql.database, in a column db_id or in columns.database.",
)

INTENDED = (PLACEHOLDER, LEFT_OUT, BAD_EXAMPLE)
"""The reasons that show no fault in the data, and so do not count towards `data.max_set_aside`."""

OF_MEDIA = (MEDIA, NO_IMAGE, BAD_IMAGE, IMAGE_TOO_LARGE, IMAGE_OUTSIDE, IMAGE_ADDRESS)
