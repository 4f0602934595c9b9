# PIPELINE DEFINITION
# Name: ingest
# Description: Version the source in DVC and measure its cases.
# Inputs:
#    settings: str
# Outputs:
#    cases: system.Dataset
components:
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        cases:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-ingest:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - ingest
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef ingest(settings: str, cases: Output[Dataset]) -> None:\n    \"\
          \"\"Version the source in DVC and measure its cases.\"\"\"\n    from glioflow.orchestration.pipeline.parameters\
          \ import get_snapshot_key\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.ingest import\
          \ ingest_cases\n\n    with run_task(\"ingest\", settings, cases) as task_settings:\n\
          \        ingest_cases(task_settings, get_artifact_path(cases), get_snapshot_key(settings))\n\
          \n"
        image: glioflow:0.1.0
pipelineInfo:
  name: ingest
root:
  dag:
    outputs:
      artifacts:
        cases:
          artifactSelectors:
          - outputArtifactKey: cases
            producerSubtask: ingest
    tasks:
      ingest:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-ingest
        inputs:
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: ingest
  inputDefinitions:
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      cases:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
