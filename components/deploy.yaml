# PIPELINE DEFINITION
# Name: deploy
# Description: Verify that the endpoint serves the champions, and roll back a new one that fails.
# Inputs:
#    cohort: system.Dataset
#    decisions: system.Artifact
#    patients: system.Dataset
#    settings: str
# Outputs:
#    deployment: system.Artifact
components:
  comp-deploy:
    executorLabel: exec-deploy
    inputDefinitions:
      artifacts:
        cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        decisions:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
          isArtifactList: true
        patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        deployment:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-deploy:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - deploy
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef deploy(\n    settings: str,\n    decisions: Input[list[Artifact]],\n\
          \    cohort: Input[Dataset],\n    patients: Input[Dataset],\n    deployment:\
          \ Output[Artifact],\n) -> None:\n    \"\"\"Verify that the endpoint serves\
          \ the champions, and roll back a new one that fails.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.deploy import\
          \ deploy_champions\n\n    with run_task(\"deploy\", settings, deployment)\
          \ as task_settings:\n        deploy_champions(\n            task_settings,\n\
          \            list(map(get_artifact_path, decisions)),\n            *map(get_artifact_path,\
          \ (cohort, patients, deployment)),\n        )\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: deploy
root:
  dag:
    outputs:
      artifacts:
        deployment:
          artifactSelectors:
          - outputArtifactKey: deployment
            producerSubtask: deploy
    tasks:
      deploy:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-deploy
        inputs:
          artifacts:
            cohort:
              componentInputArtifact: cohort
            decisions:
              componentInputArtifact: decisions
            patients:
              componentInputArtifact: patients
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: deploy
  inputDefinitions:
    artifacts:
      cohort:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      decisions:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
        isArtifactList: true
      patients:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      deployment:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
