"""Distillation: training a smaller student to follow a teacher."""
