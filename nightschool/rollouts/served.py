"""A served model, asked problems through the sample cache and graded."""

from collections.abc import Sequence
from functools import partial

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import PromptSettings
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.rollouts.policy import BasePolicy
from nightschool.rollouts.tools.loop import ToolLoop
from nightschool.rollouts.tools.served import ServedDialect
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.sampling import ChatRequest


class ServedPolicy(BasePolicy[ChatRequest]):
    def __init__(
        self,
        workspace: Workspace,
        served: ServedModel,
        prompt: PromptSettings,
        endpoint: EndpointSettings,
    ) -> None:
        identity = digest(served.model, served.revision, served.extra)
        start = partial(EndpointEngine, served, endpoint)
        self.engine = CachedEngine(workspace.samples / "served", identity, start)
        self.sampled_with = {"engine": "endpoint"}
        self.responses, self._system, self._dialect = self.engine, prompt.system, None
        if prompt.tools:
            self._dialect = ServedDialect(toolbox := Toolbox.load(workspace.root, prompt.tools))
            self.responses = ToolLoop(self.engine, self._dialect)
            self._system = f"{prompt.system}\n\n{toolbox.tags.instructions()}".lstrip()

    def request(self, question: str, examples: Sequence[tuple[str, str]]) -> ChatRequest:
        messages = [("system", self._system)] if self._system else []
        for asked, answered in examples:
            reply = self._dialect.messages(answered) if self._dialect else [("assistant", answered)]
            messages += [("user", asked), *reply]
        return ChatRequest((*messages, ("user", question)))
