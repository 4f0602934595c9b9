# PIPELINE DEFINITION
# Name: augment
# Description: Select a model's samples from the training patients, or from those of a fold.
# Inputs:
#    cohort: system.Dataset
#    fold: int [Default: -1.0]
#    model: str
#    patients: system.Dataset
#    settings: str
# Outputs:
#    samples: system.Dataset
components:
  comp-augment:
    executorLabel: exec-augment
    inputDefinitions:
      artifacts:
        cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        fold:
          defaultValue: -1.0
          isOptional: true
          parameterType: NUMBER_INTEGER
        model:
          parameterType: STRING
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        samples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-augment:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - augment
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef augment(\n    settings: str,\n    model: str,\n    cohort: Input[Dataset],\n\
          \    patients: Input[Dataset],\n    samples: Output[Dataset],\n    fold:\
          \ int = -1,\n) -> None:\n    \"\"\"Select a model's samples from the training\
          \ patients, or from those of a fold.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.augment import\
          \ create_sample_set\n\n    fold_index = None if fold < 0 else int(fold)\n\
          \    with run_task(\"augment\", settings, samples, model=model, fold=fold_index)\
          \ as task_settings:\n        create_sample_set(\n            task_settings,\n\
          \            model,\n            get_artifact_path(cohort),\n          \
          \  get_artifact_path(patients),\n            get_artifact_path(samples),\n\
          \            fold_index,\n        )\n        samples.metadata.update(model=model,\
          \ fold=fold)\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: augment
root:
  dag:
    outputs:
      artifacts:
        samples:
          artifactSelectors:
          - outputArtifactKey: samples
            producerSubtask: augment
    tasks:
      augment:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-augment
        inputs:
          artifacts:
            cohort:
              componentInputArtifact: cohort
            patients:
              componentInputArtifact: patients
          parameters:
            fold:
              componentInputParameter: fold
            model:
              componentInputParameter: model
            settings:
              componentInputParameter: settings
        taskInfo:
          name: augment
  inputDefinitions:
    artifacts:
      cohort:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      patients:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      fold:
        defaultValue: -1.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      model:
        parameterType: STRING
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      samples:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
