# The steps of `glioflow run` from ingest to evaluate, on the data version in data.dvc.
vars:
  - data.dvc

stages:
  ingest:
    cmd:
      - glioflow data use ${outs[0].md5} --workspace .
      - glioflow step ingest --workspace . --out stages/cases
    params: [data]
    outs: [stages/cases]

  preprocess:
    cmd: glioflow step preprocess --workspace . --cases stages/cases --out stages/preprocessed
    deps: [stages/cases]
    outs: [stages/preprocessed]

  validate:
    cmd: glioflow step validate --workspace . --cases stages/preprocessed --out stages/cohort
    deps: [stages/preprocessed]
    params: [data]
    outs: [stages/cohort]

  split:
    cmd: glioflow step split --workspace . --cohort stages/cohort --out stages/split
    deps: [stages/cohort]
    params: [data]
    outs: [stages/split]

  augment:
    foreach: ${models}
    do:
      cmd: >-
        glioflow step augment --workspace . --model ${item}
        --cohort stages/cohort --split stages/split --out stages/${item}/samples
      deps: [stages/cohort, stages/split]
      params: [params.yaml: null]
      outs: ["stages/${item}/samples"]

  train:
    foreach: ${models}
    do:
      cmd: >-
        glioflow step train --workspace . --samples stages/${item}/samples
        --cohort stages/cohort --split stages/split --out stages/${item}/bundle
      deps: ["stages/${item}/samples", stages/cohort, stages/split]
      params: [params.yaml: null]
      outs: ["stages/${item}/bundle"]

  evaluate:
    foreach: ${models}
    do:
      cmd: >-
        glioflow step evaluate --workspace .
        --bundle stages/${item}/bundle --samples stages/${item}/samples
        --cohort stages/cohort --split stages/split --out stages/${item}/evaluation
      deps: ["stages/${item}/bundle", "stages/${item}/samples", stages/cohort, stages/split]
      params: [params.yaml: null]
      outs: ["stages/${item}/evaluation"]

metrics:
  - stages/unet/evaluation/metrics.json
  - stages/slice-cnn/evaluation/metrics.json
  - stages/patch-cnn/evaluation/metrics.json

plots:
  - patients:
      x: ml
      template: scatter
      y:
        stages/unet/evaluation/plots/patients.json: dice_wt
        stages/slice-cnn/evaluation/plots/patients.json: dice_wt
        stages/patch-cnn/evaluation/plots/patients.json: dice_wt
  - learning:
      x: step
      template: simple
      y:
        stages/unet/evaluation/plots/learning.json: loss
        stages/slice-cnn/evaluation/plots/learning.json: loss
        stages/patch-cnn/evaluation/plots/learning.json: loss
