"""A served model, asked problems through the sample cache and graded."""

from collections.abc import Sequence
from functools import partial

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import PromptSettings
from nightschool.engines.cache import CachedEngine
from nightschool.engines.endpoint import EndpointEngine
from nightschool.engines.engine import ChatRequest
from nightschool.hashing import digest
from nightschool.solver import BaseSolver
from nightschool.workspace import Workspace


class EndpointSolver(BaseSolver[ChatRequest]):
    def __init__(
        self,
        workspace: Workspace,
        served: ServedModel,
        prompt: PromptSettings,
        endpoint: EndpointSettings,
    ) -> None:
        self._opening = [("system", prompt.system)] if prompt.system else []
        identity = digest(served.model, served.revision, served.extra)
        start = partial(EndpointEngine, served, endpoint)
        self.engine = CachedEngine(workspace.samples / "served", identity, start)
        self.sampled_with = {"engine": "endpoint"}

    def request(self, question: str, examples: Sequence[tuple[str, str]]) -> ChatRequest:
        messages = list(self._opening)
        for asked, answered in examples:
            messages += [("user", asked), ("assistant", answered)]
        return ChatRequest((*messages, ("user", question)))
