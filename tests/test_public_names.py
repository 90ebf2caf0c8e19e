import inspect

import nightschool


def test_the_offered_names_keep_their_shape():
    assert nightschool.__all__ == ["Grader", "Problem", "Reward", "Verdict"]
    shapes = {
        nightschool.Problem: "question answer solution source tags grader extra history followups",
        nightschool.Verdict: "score extracted reason failed",
        nightschool.Grader.__call__: "self problem response lenient",
        nightschool.Reward.__call__: "self problem response",
    }
    for offered, parameters in shapes.items():
        assert list(inspect.signature(offered).parameters) == parameters.split()
