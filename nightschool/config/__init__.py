"""The typed settings of params.yaml. These modules hold values and checks, never behaviour.

Each field's docstring is its entry in docs/settings.md, so run `make docs` after changing one.
"""
