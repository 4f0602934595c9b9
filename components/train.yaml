# PIPELINE DEFINITION
# Name: train
# Description: Train a model on its samples and export it.
# Inputs:
#    cohort: system.Dataset
#    patients: system.Dataset
#    samples: system.Dataset
#    settings: str
# Outputs:
#    bundle: system.Model
#    mlflow: system.Markdown
components:
  comp-train:
    executorLabel: exec-train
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
        samples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        mlflow:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    settings: str,\n    samples: Input[Dataset],\n  \
          \  cohort: Input[Dataset],\n    patients: Input[Dataset],\n    bundle: Output[Model],\n\
          \    mlflow: Output[Markdown],\n) -> None:\n    \"\"\"Train a model on its\
          \ samples and export it.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.orchestration.pipeline.visualizations\
          \ import write_run_link\n    from glioflow.steps.train import train_model\n\
          \n    with run_task(\"train\", settings, bundle, **get_model_and_fold(samples))\
          \ as task_settings:\n        trained = train_model(\n            task_settings,\n\
          \            *map(get_artifact_path, (samples, cohort, patients, bundle)),\n\
          \        )\n        bundle.metadata.update(samples.metadata)\n        write_run_link(task_settings,\
          \ trained, mlflow)\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: train
root:
  dag:
    outputs:
      artifacts:
        bundle:
          artifactSelectors:
          - outputArtifactKey: bundle
            producerSubtask: train
        mlflow:
          artifactSelectors:
          - outputArtifactKey: mlflow
            producerSubtask: train
    tasks:
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        inputs:
          artifacts:
            cohort:
              componentInputArtifact: cohort
            patients:
              componentInputArtifact: patients
            samples:
              componentInputArtifact: samples
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: train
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
      samples:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      bundle:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      mlflow:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
