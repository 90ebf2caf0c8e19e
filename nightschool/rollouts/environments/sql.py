"""The `sql` environment: the policy may look into its problem's database before it answers."""

from typing import cast

from nightschool.grading.sql.grader import SqlGrader
from nightschool.rollouts.environments.calling import CallingEnv


class SqlEnv(CallingEnv):
    tag = "sql"
    instruction = "To look at the data before you answer, write a query between <sql> and </sql>."

    takes_turns = True
    """All episodes' queries go through one worker, which limits the seconds of each."""

    def run(self, code: str) -> str:
        return cast(SqlGrader, self.graders[self.problem.grader]).preview(self.problem, code)
