"""Whatever asks a model and grades it: policies, environments, tools and judges."""
