"""Recorded results, which fail a change of behaviour that does not raise the part's version.

Each name in `VERSIONED` has a probe in probes/, which runs the part on small fixed inputs, and a
recording in results/, which holds what the probe gave and the version that gave it.

- After changing what a part gives, add a sentence to its `changes`, and run `make record`.
- After adding a part, write its probe, and run `make record`.
- After changing only a probe or its inputs, delete its recording, and run `make record`.
"""
