# The whole graph in minutes, with no network. `init` builds the two tiny models, and their task:
# add three digits, keeping only the last digit of each sum.
seed: 0

model:
  name: models/base

prompt:
  system: ""

data:
  sources:
    - data/raw

curate:
  splits: {dev: 0.12, gate: 0.1, test: 0.25}

difficulty:
  enabled: true
  samples: 8
  temperature: 1.0
  max_tokens: 24

synthesize:
  enabled: true
  teacher: models/teacher
  samples: 2
  hard_samples: 4
  min_tokens: 8
  max_tokens: 24

sft:
  enabled: true
  learning_rate: 3.0e-4
  epochs: 1
  batch_size: 16

prefer:
  enabled: false
  learning_rate: 1.0e-4
  max_tokens: 24

select:
  enabled: true
  samples: 4
  problems: 256

scorer:
  enabled: false
  separator: " "
  learning_rate: 5.0e-4
  epochs: 3
  batch_size: 32

rl:
  enabled: true
  method: dapo
  select: uniform
  learning_rate: 1.0e-4
  steps: 20
  problems_per_step: 16
  rollouts: 8
  max_tokens: 24

merge:
  enabled: true
  method: [linear, ties]
  weights: [0.5]
  max_tokens: 24

distill:
  enabled: true
  student: null
  prune: 0.3
  learning_rate: 1.0e-3
  epochs: 4
  batch_size: 16

quantize:
  enabled: true
  scheme: W8A16
  method: [gptq, rtn]
  samples: 16
  max_tokens: 24
  gguf: Q8_0

evaluate:
  max_tokens: 24
  speed_trials: 1
  scaling: {samples: 4, rounds: 2, problems: 32}

# Changing these reruns nothing.
runtime:
  engine: auto
  batch_size: 256
  micro_batch_size: 128
