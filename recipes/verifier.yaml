# A scorer that picks among a 135M model's samples, and lets it abstain, on 2 CPU cores. `init`
# generates the problems, whose routes are easier to check than to find.
seed: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

prompt:
  system: Find the route.

data:
  sources:
    - {path: data/raw/train.jsonl, grader: exact, answer_format: boxed, role: train}
    - {path: data/raw/dev.jsonl, grader: exact, answer_format: boxed, role: dev}
    - {path: data/raw/gate.jsonl, grader: exact, answer_format: boxed, role: gate}
    - {path: data/raw/test.jsonl, grader: exact, answer_format: boxed, role: test}

difficulty: {enabled: false}
synthesize: {enabled: false} # The traces are then the worked solutions.
rl: {enabled: false}
merge: {enabled: false}
distill: {enabled: false}
quantize: {enabled: false}

sft:
  learning_rate: 2.0e-4
  epochs: 1
  batch_size: 4

scorer:
  enabled: true
  kind: outcome
  problems: 700
  samples: 4
  dev_problems: 100
  learning_rate: 1.0e-4
  batch_size: 8

search:
  samples: 8
  temperature: 1.0
  precision: 0.9

evaluate:
  max_tokens: 40
  speed_trials: 0
  scaling: {samples: 1, rounds: 1}

# Changing these reruns nothing.
runtime:
  batch_size: 192
  micro_batch_size: 16
