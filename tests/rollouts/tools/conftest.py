import pytest

from nightschool.config.tools import ToolSettings
from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.rollouts.tools.toolbox import Toolbox

OWN = '''
def shout(words: str) -> str:
    """Gives it in capitals."""
    return words.upper()

def divide(a: float, b: float = 2) -> float:
    """Divides."""
    return a / b
'''


@pytest.fixture
def toolbox(tmp_path):
    def toolbox(**changes):
        (tmp_path / "mine.py").write_text(OWN)
        settings = {"own": ["mine.py:shout", "mine.py:divide"]} | changes
        return Toolbox.load(tmp_path, ToolSettings.model_validate(settings))

    return toolbox


@pytest.fixture
def tool_chat(toolbox):
    def tool_chat(template=None, special=(), **changes):
        tokenizer = byte_tokenizer()
        tokenizer.chat_template = template or tokenizer.chat_template
        tokenizer.add_tokens(list(special), special_tokens=True)
        return ToolChat(ChatFormat(tokenizer, "Be brief."), toolbox(**changes))

    return tool_chat
