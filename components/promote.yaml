# PIPELINE DEFINITION
# Name: promote
# Description: Compare a version with the champion, and move the alias if it passes the gate.
# Inputs:
#    cohort: system.Dataset
#    patients: system.Dataset
#    settings: str
#    version: system.Artifact
# Outputs:
#    decision: system.Artifact
components:
  comp-promote:
    executorLabel: exec-promote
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
        version:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        decision:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-promote:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(\n    settings: str,\n    version: Input[Artifact],\n\
          \    cohort: Input[Dataset],\n    patients: Input[Dataset],\n    decision:\
          \ Output[Artifact],\n) -> None:\n    \"\"\"Compare a version with the champion,\
          \ and move the alias if it passes the gate.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.steps.promote import promote_model\n\
          \n    with run_task(\"promote\", settings, decision, **get_model_and_fold(version))\
          \ as task_settings:\n        promote_model(\n            task_settings,\n\
          \            *map(get_artifact_path, (version, cohort, patients, decision)),\n\
          \        )\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: promote
root:
  dag:
    outputs:
      artifacts:
        decision:
          artifactSelectors:
          - outputArtifactKey: decision
            producerSubtask: promote
    tasks:
      promote:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-promote
        inputs:
          artifacts:
            cohort:
              componentInputArtifact: cohort
            patients:
              componentInputArtifact: patients
            version:
              componentInputArtifact: version
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: promote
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
      version:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      decision:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
