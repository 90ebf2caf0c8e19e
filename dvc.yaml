# The graph. `nightschool run` and `dvc repro` both follow it, and you may add stages of your own.
#
# A stage depends on its pin, which holds its settings and the versions of what it uses, and
# on the files that it reads. See docs/architecture.md.
vars:
  - nightschool: {format: 5, pins: 2}

params:
  - params.yaml

plots:
  - Accuracy by stage:
      template: bar_horizontal
      x: accuracy
      y: {artifacts/report/models.csv: model}
  - Accuracy against tokens:
      template: scatter
      x: mean_tokens
      y: {artifacts/report/models.csv: accuracy}
  - Accuracy against size:
      template: scatter
      x: megabytes
      y: {artifacts/report/models.csv: accuracy}
  - RL reward: {x: step, y: {artifacts/rl/health.csv: reward}}
  - RL entropy: {x: step, y: {artifacts/rl/health.csv: entropy}}
  - RL length: {x: step, y: {artifacts/rl/health.csv: mean_tokens}}
  - RL truncation: {x: step, y: {artifacts/rl/health.csv: truncated}}
  - RL flat groups: {x: step, y: {artifacts/rl/health.csv: flat}}
  - RL gradient norm: {x: step, y: {artifacts/rl/health.csv: grad_norm}}

stages:
  pin:
    cmd: nightschool-stage pin
    always_changed: true
    outs:
      - artifacts/pin: {cache: false}
      - artifacts/base: {cache: false}

  ingest:
    cmd: nightschool-stage ingest
    deps:
      - artifacts/pin/ingest.json
    outs:
      - artifacts/ingest

  curate:
    cmd: nightschool-stage curate
    deps:
      - artifacts/pin/curate.json
      - artifacts/ingest/problems.parquet
    outs:
      - artifacts/curate

  difficulty:
    cmd: nightschool-stage difficulty
    deps:
      - artifacts/pin/difficulty.json
      - artifacts/base/model
      - artifacts/curate/train.parquet
    outs:
      - artifacts/difficulty

  synthesize:
    cmd: nightschool-stage synthesize
    deps:
      - artifacts/pin/synthesize.json
      - artifacts/curate/train.parquet
      - artifacts/difficulty/difficulty.parquet
    outs:
      - artifacts/synthesize

  sft:
    cmd: nightschool-stage sft
    deps:
      - artifacts/pin/sft.json
      - artifacts/base/model
      - artifacts/synthesize/traces.parquet
    outs:
      - artifacts/sft

  prefer:
    cmd: nightschool-stage prefer
    deps:
      - artifacts/pin/prefer.json
      - artifacts/sft/model
      - artifacts/curate/train.parquet
      - artifacts/difficulty/difficulty.parquet
    outs:
      - artifacts/prefer

  select:
    cmd: nightschool-stage select
    deps:
      - artifacts/pin/select.json
      - artifacts/prefer/model
      - artifacts/curate/train.parquet
    outs:
      - artifacts/select

  scorer:
    cmd: nightschool-stage scorer
    deps:
      - artifacts/pin/scorer.json
      - artifacts/prefer/model
      - artifacts/curate/train.parquet
      - artifacts/curate/dev.parquet
    outs:
      - artifacts/scorer

  rl:
    cmd: nightschool-stage rl
    deps:
      - artifacts/pin/rl.json
      - artifacts/prefer/model
      - artifacts/curate/train.parquet
      - artifacts/curate/dev.parquet
      - artifacts/difficulty/difficulty.parquet
      - artifacts/select/table.hash
      - artifacts/scorer/ready
      - artifacts/synthesize/traces.parquet
    outs:
      - artifacts/rl

  merge:
    cmd: nightschool-stage merge
    deps:
      - artifacts/pin/merge.json
      - artifacts/base/model
      - artifacts/sft/model
      - artifacts/prefer/model
      - artifacts/rl/model
      - artifacts/curate/dev.parquet
    outs:
      - artifacts/merge

  distill:
    cmd: nightschool-stage distill
    deps:
      - artifacts/pin/distill.json
      - artifacts/merge/model
      - artifacts/curate/train.parquet
      - artifacts/synthesize/traces.parquet
    outs:
      - artifacts/distill

  quantize:
    cmd: nightschool-stage quantize
    deps:
      - artifacts/pin/quantize.json
      - artifacts/distill/model
      - artifacts/synthesize/traces.parquet
      - artifacts/curate/dev.parquet
    outs:
      - artifacts/quantize

  evaluate:
    foreach: [base, sft, prefer, rl, merge, distill, quantize]
    do:
      cmd: nightschool-stage evaluate@${item}
      deps:
        - artifacts/pin/evaluate@${item}.json
        - artifacts/${item}/model
        - artifacts/curate/dev.parquet
        - artifacts/curate/test.parquet
        - artifacts/curate/benchmark.parquet
      outs:
        - artifacts/evaluate/${item}

  search:
    cmd: nightschool-stage search
    deps:
      - artifacts/pin/search.json
      - artifacts/scorer/manifest.json
      - artifacts/quantize/model
      - artifacts/curate/dev.parquet
      - artifacts/curate/test.parquet
    outs:
      - artifacts/search

  report:
    cmd: nightschool-stage report
    deps:
      - artifacts/pin/report.json
      - artifacts/ingest/manifest.json
      - artifacts/curate/manifest.json
      - artifacts/curate/train.parquet
      - artifacts/difficulty/manifest.json
      - artifacts/difficulty/difficulty.parquet
      - artifacts/synthesize/manifest.json
      - artifacts/sft/manifest.json
      - artifacts/prefer/manifest.json
      - artifacts/select/manifest.json
      - artifacts/select/table.hash
      - artifacts/scorer/manifest.json
      - artifacts/rl/manifest.json
      - artifacts/merge/manifest.json
      - artifacts/distill/manifest.json
      - artifacts/quantize/manifest.json
      - artifacts/evaluate/base
      - artifacts/evaluate/sft
      - artifacts/evaluate/prefer
      - artifacts/evaluate/rl
      - artifacts/evaluate/merge
      - artifacts/evaluate/distill
      - artifacts/evaluate/quantize
      - artifacts/search/manifest.json
    outs:
      - artifacts/report
      - reports/report.html
    metrics:
      - reports/metrics.json: {cache: false}
