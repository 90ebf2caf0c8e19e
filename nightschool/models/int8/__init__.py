"""Running a model with int8 weights and activations on an x86 CPU."""
