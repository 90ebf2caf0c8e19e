# A 135M model learns to name which of 77 intents a bank's customer has. It is sized for 2 CPU cores.
# The data is Banking77 (Casanueva et al., 2020), whose folder `init --from` takes.
seed: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

prompt:
  system: Name the intent.
  answer: plain

data:
  sources:
    - {path: data/raw/train.csv, grader: label}
    - {path: data/raw/test.csv, grader: label, role: test, cap: 1000}

curate:
  splits: {dev: 0.05, gate: 0.05, test: 0}

# The label is its own target, so there is no reasoning to collect or to reward.
difficulty: {enabled: false}
synthesize: {enabled: false}
rl: {enabled: false}
merge: {enabled: false}

sft:
  learning_rate: 3.0e-4
  epochs: 1
  batch_size: 16

# The GGUF file has a quarter of the base model's bytes.
budget: {size: 25%, format: gguf, candidates: 1}

distill:
  label_weight: 0
  learning_rate: 5.0e-5
  epochs: 0.25
  batch_size: 16
  max_tokens: 20

quantize:
  scheme: W8A16
  method: rtn

evaluate:
  max_tokens: 20  # The longest label takes 18.
  speed_trials: 0

# Changing these reruns nothing.
runtime:
  batch_size: 64
  micro_batch_size: 16
