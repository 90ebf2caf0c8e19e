# The quickstart: a 135M model on generated word problems, sized for a laptop's CPU.
# Every key has a default, and docs/settings.md lists them all.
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
  enabled: true
  samples: 2
  max_tokens: 96

synthesize:
  enabled: true
  teacher: HuggingFaceTB/SmolLM2-360M-Instruct
  samples: 2
  hard_samples: 4
  max_tokens: 48
  few_shot:
    - question: Mia has 9 kites. Mia loses 4. How many kites does Mia have now?
      response: "9 - 4 = 5\nThe answer is \\boxed{5}."
    - question: Leo starts with 6 caps. Leo finds 7 more. Ivy takes 3 away. How many caps are there now?
      response: "6 + 7 = 13\n13 - 3 = 10\nThe answer is \\boxed{10}."
    - question: Ana keeps 12 pens in a box. Ana sells 8 of them. Max gives Ana 2 more. Ana wins another 5. How many pens does Ana end up with?
      response: "12 - 8 = 4\n4 + 2 = 6\n6 + 5 = 11\nThe answer is \\boxed{11}."

sft:
  enabled: true
  learning_rate: 2.0e-4
  epochs: 1
  batch_size: 4

prefer:
  enabled: false
  learning_rate: 5.0e-6
  max_tokens: 48

select: {enabled: true, problems: 64} # Of these, RL gets those that the SFT model sometimes solves.

rl:
  enabled: true
  method: grpo
  updates: 1 # On a CPU, each step of the optimiser costs as much as several rollouts.
  learning_rate: 1.0e-5
  steps: 4
  problems_per_step: 8
  rollouts: 4
  max_tokens: 48
  dev_every: 4

merge:
  enabled: true
  max_tokens: 96

distill:
  enabled: true
  prune: 0 # The vocabulary and 4 bits are enough for a quarter of the bytes.
  vocabulary: 8192
  rounding: Q4_0
  label_weight: 0
  learning_rate: 5.0e-5
  epochs: 0.4
  batch_size: 4

quantize:
  enabled: true
  scheme: W8A8
  method: rtn
  gguf: Q4_0 # Without distill, 4 bits cost accuracy. Choose Q8_0 then.

evaluate:
  max_tokens: 256
  speed_trials: 1
  scaling: {samples: 1, rounds: 1}

# Changing these reruns nothing.
runtime:
  batch_size: 64
