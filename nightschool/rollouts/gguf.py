"""A GGUF file, asked problems through llama.cpp and the sample cache."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.hashing import FileHashes
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine, cache_name
from nightschool.engines.llama_cpp import llama_server, llama_server_version
from nightschool.models.chat_template import ChatFormat
from nightschool.rollouts.policy import BasePolicy
from nightschool.types.problem import Problem
from nightschool.types.sampling import Engine, Request


@contextmanager
def gguf_policy(
    workspace: Workspace,
    file: Path,
    chat: ChatFormat,
    runtime: RuntimeSettings,
    problems: Sequence[Problem],
    max_tokens: int,
) -> Iterator[BasePolicy[Request]]:
    """The server starts only if a sample is missing, with room for the longest of `problems`."""
    with ExitStack() as running:

        def start() -> Engine:
            longest = max(len(chat.prompt(problem.question)) for problem in problems)
            window = longest + chat.room(max_tokens)
            return running.enter_context(llama_server(file, chat, runtime, window))

        name = cache_name(FileHashes(workspace.state)(file), chat.stop_tokens)
        yield _GgufPolicy(CachedEngine(workspace.samples, name, start, chat.response), chat)


class _GgufPolicy(BasePolicy[Request]):
    def __init__(self, engine: CachedEngine[Request], chat: ChatFormat) -> None:
        self.engine = engine
        self.responses = chat.with_tools(engine)
        self.chat = chat
        self.sampled_with = {"engine": f"llama.cpp {llama_server_version()}"}

    def request(self, question: str, examples: Sequence[tuple[str, str]]) -> Request:
        return Request(self.chat.prompt(question, examples))
