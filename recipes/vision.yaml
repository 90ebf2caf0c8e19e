# A 256M vision-language model learns to read small bar charts, through every stage, on 2 CPU cores.
# `init` draws the charts.
seed: 0

model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  image_size: 256 # 16 tokens an image, where the model's own processor would make about 1,100.

prompt:
  system: ""
  answer: plain

data:
  sources:
    - {path: data/raw/train.jsonl, grader: exact, role: train}
    - {path: data/raw/dev.jsonl, grader: exact, role: dev}
    - {path: data/raw/gate.jsonl, grader: exact, role: gate}
    - {path: data/raw/test.jsonl, grader: exact, role: test}

difficulty:
  samples: 2
  max_tokens: 8

synthesize:
  routes: [easy, learnable, hard] # Each answer is its own trace, so no teacher is asked.

sft:
  learning_rate: 1.0e-4
  epochs: 1
  batch_size: 8

select:
  enabled: true
  problems: 128
  samples: 4

rl:
  method: grpo
  select: uniform
  routes: [learnable, hard]
  learning_rate: 1.0e-5
  updates: 1
  steps: 6
  problems_per_step: 8
  rollouts: 8
  max_tokens: 8
  dev_every: 0

merge:
  method: linear
  weights: [0.5]
  max_tokens: 8

distill:
  prune: 0.1
  learning_rate: 5.0e-5
  epochs: 0.5
  batch_size: 8

quantize:
  scheme: W8A16
  method: rtn

evaluate:
  max_tokens: 24
  speed_trials: 0
  scaling: {samples: 1, rounds: 1}

# Changing these reruns nothing.
runtime:
  batch_size: 64
  micro_batch_size: 16
