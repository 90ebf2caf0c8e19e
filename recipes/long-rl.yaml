# RL after a short SFT, on 2 CPU cores. `init` generates problems of the quickstart's kind. SFT sees
# the few that have a worked solution, and RL's rewards need only the answers.
seed: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

prompt:
  system: Solve step by step.

data:
  sources:
    - data/raw # Any other file that you put here is split by hash.
    - {path: data/raw/train.jsonl, role: train}
    - {path: data/raw/dev.jsonl, role: dev}
    - {path: data/raw/gate.jsonl, role: gate}
    - {path: data/raw/test.jsonl, role: test}

difficulty:
  enabled: false

synthesize:
  enabled: false # The traces are then the worked solutions.

sft:
  enabled: true
  learning_rate: 2.0e-4
  epochs: 1
  batch_size: 4

# Two samples are enough to drop the easy problems. The curriculum learns the rest during RL.
select:
  enabled: true
  problems: 96
  samples: 2

rl:
  enabled: true
  method: grpo
  routes: [learnable, hard]
  select: posterior
  sft_term: {weight: 0.7, final_weight: 0.7}
  lora: {rank: 8, alpha: 32}
  learning_rate: 3.0e-4
  schedule: linear
  updates: 1
  steps: 15
  problems_per_step: 4
  rollouts: 8
  temperature: 1.2
  max_tokens: 48
  dev_every: 0

merge:
  enabled: false

distill:
  enabled: false

quantize:
  enabled: false

evaluate:
  max_tokens: 48
  speed_trials: 0
  scaling: {samples: 1, rounds: 1}

# Changing these reruns nothing.
runtime:
  engine: auto
  batch_size: 192
  micro_batch_size: 32
