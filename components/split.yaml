# PIPELINE DEFINITION
# Name: split
# Description: Split the cohort by patient, and measure the drift of its new cases.
# Inputs:
#    cohort: system.Dataset
#    settings: str
# Outputs:
#    drift: system.Metrics
#    patients: system.Dataset
components:
  comp-split:
    executorLabel: exec-split
    inputDefinitions:
      artifacts:
        cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        drift:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-split:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - split
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef split(\n    settings: str, cohort: Input[Dataset], patients:\
          \ Output[Dataset], drift: Output[Metrics]\n) -> None:\n    \"\"\"Split the\
          \ cohort by patient, and measure the drift of its new cases.\"\"\"\n   \
          \ from glioflow.orchestration.pipeline.task_context import get_artifact_path,\
          \ run_task\n    from glioflow.steps.drift import measure_drift\n    from\
          \ glioflow.steps.split import split_cohort\n\n    with run_task(\"split\"\
          , settings, patients) as task_settings:\n        split_cohort(task_settings,\
          \ get_artifact_path(cohort), get_artifact_path(patients))\n        if result\
          \ := measure_drift(task_settings, get_artifact_path(cohort)):\n        \
          \    drift.log_metric(\"drift\", result.score)\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: split
root:
  dag:
    outputs:
      artifacts:
        drift:
          artifactSelectors:
          - outputArtifactKey: drift
            producerSubtask: split
        patients:
          artifactSelectors:
          - outputArtifactKey: patients
            producerSubtask: split
    tasks:
      split:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-split
        inputs:
          artifacts:
            cohort:
              componentInputArtifact: cohort
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: split
  inputDefinitions:
    artifacts:
      cohort:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      drift:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      patients:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
