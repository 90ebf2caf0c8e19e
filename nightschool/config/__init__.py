"""The settings of params.yaml. These modules hold values and checks, never behaviour.

A stage is pinned to its resolved values and not to this code, so an edit here reruns nothing.
"""
