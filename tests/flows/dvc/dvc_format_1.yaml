# The graph. `nightschool run` and `dvc repro` both follow it, and you may add stages of your own.
#
# A stage depends on its pin, which holds its settings, code and library versions, and on the
# files that it reads. See docs/architecture.md.
vars:
  - nightschool: {format: 1}

params:
  - params.yaml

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

  rl:
    cmd: nightschool-stage rl
    deps:
      - artifacts/pin/rl.json
      - artifacts/sft/model
      - artifacts/curate/train.parquet
      - artifacts/difficulty/difficulty.parquet
    outs:
      - artifacts/rl

  merge:
    cmd: nightschool-stage merge
    deps:
      - artifacts/pin/merge.json
      - artifacts/base/model
      - artifacts/sft/model
      - artifacts/rl/model
      - artifacts/curate/dev.parquet
    outs:
      - artifacts/merge

  distill:
    cmd: nightschool-stage distill
    deps:
      - artifacts/pin/distill.json
      - artifacts/merge/model
      - artifacts/synthesize/traces.parquet
    outs:
      - artifacts/distill

  quantize:
    cmd: nightschool-stage quantize
    deps:
      - artifacts/pin/quantize.json
      - artifacts/distill/model
      - artifacts/synthesize/traces.parquet
    outs:
      - artifacts/quantize

  evaluate:
    foreach: [base, sft, rl, merge, distill, quantize]
    do:
      cmd: nightschool-stage evaluate@${item}
      deps:
        - artifacts/pin/evaluate@${item}.json
        - artifacts/${item}/model
        - artifacts/curate/test.parquet
        - artifacts/curate/benchmark.parquet
      outs:
        - artifacts/evaluate/${item}

  report:
    cmd: nightschool-stage report
    deps:
      - artifacts/pin/report.json
      - artifacts/ingest/manifest.json
      - artifacts/curate/manifest.json
      - artifacts/difficulty/manifest.json
      - artifacts/synthesize/manifest.json
      - artifacts/sft/manifest.json
      - artifacts/rl/manifest.json
      - artifacts/merge/manifest.json
      - artifacts/distill/manifest.json
      - artifacts/quantize/manifest.json
      - artifacts/evaluate/base
      - artifacts/evaluate/sft
      - artifacts/evaluate/rl
      - artifacts/evaluate/merge
      - artifacts/evaluate/distill
      - artifacts/evaluate/quantize
    outs:
      - artifacts/report
      - reports/report.html
    metrics:
      - reports/metrics.json: {cache: false}
