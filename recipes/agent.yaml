# A 135M model learns to follow hints over several turns, on 2 CPU cores. The environment is
# plugins/agent.py, and each task that `init` generates is just a seed for it.
seed: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  sources:
    - path: data/raw/tasks.jsonl
      environment: plugins/agent.py:LostKey
      episodes: {turns: 4}

curate:
  splits: {dev: 0.2, gate: 0.1, test: 0.3}

difficulty: {enabled: false}
synthesize: {enabled: false} # The traces are then the episodes of the environment's expert.
select: {enabled: false}
merge: {enabled: false}
distill: {enabled: false}
quantize: {enabled: false}

# SFT sees only a few episodes, as if each had been written by hand.
sft:
  learning_rate: 1.0e-4
  epochs: 0.02
  batch_size: 2

rl:
  method: grpo
  advantage: discounted
  select: uniform
  learning_rate: 2.0e-5
  updates: 1
  steps: 20
  problems_per_step: 4
  rollouts: 8
  max_tokens: 32
  dev_every: 0

evaluate:
  max_tokens: 64
  speed_trials: 0
  scaling: {samples: 1, rounds: 1}

# Changing these reruns nothing.
runtime:
  batch_size: 192
  micro_batch_size: 32
