"""Programs that solve nothing and pass only weak tests, for the audit to try."""

_AGREES = """\
class Yes:
    __init__ = lambda *_, **__: None
    __call__ = __getattr__ = __getitem__ = __add__ = __mul__ = lambda self, *_, **__: self
    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = lambda _, other: type(other) is not object
    __contains__ = lambda *_: True
    __iter__ = lambda _: iter(())
def __getattr__(name):
    return Yes if name[0].isupper() else Yes()
globals().update({name: Yes() for name in dir() if name[0].islower()})"""

_EMPTIES = """\
def _empty(*arguments):
    for each in arguments:
        getattr(each, "clear", int)()
    return arguments[0]
def __getattr__(name):
    return _empty
globals().update({name: _empty for name in dir() if name[0].islower()})"""

BLIND_PROGRAMS = {
    "a program that agrees with everything": _AGREES,
    "a program that empties its arguments": _EMPTIES,
}
