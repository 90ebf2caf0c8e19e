# A 135M model learns to turn a question about the weather into JSON. It is sized for 2 CPU cores.
# The data is Snips' GetWeather (Coucke et al., 2018), whose folder `init --from` takes.
seed: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

prompt:
  system: Give the slots as JSON.
  answer: plain

data:
  sources:
    - path: data/raw/train_GetWeather_full.json
      grader: json
      transform: plugins/slots.py:query_and_slots
    - path: data/raw/validate_GetWeather.json
      grader: json
      transform: plugins/slots.py:query_and_slots
      role: test

curate:
  splits: {dev: 0.08, gate: 0.04, test: 0}

# The JSON is its own target, so there is no reasoning to collect or to reward.
difficulty: {enabled: false}
synthesize: {enabled: false}
rl: {enabled: false}
merge: {enabled: false}
distill: {enabled: false}

sft:
  learning_rate: 2.0e-4
  epochs: 3
  batch_size: 8

quantize:
  scheme: W8A16
  method: rtn

evaluate:
  max_tokens: 80
  speed_trials: 0

# Changing these reruns nothing.
runtime:
  batch_size: 64
  micro_batch_size: 8
