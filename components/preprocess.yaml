# PIPELINE DEFINITION
# Name: preprocess
# Description: Register and skull-strip the raw cases, or one shard of them.
# Inputs:
#    cases: system.Dataset
#    settings: str
#    shard: int [Default: -1.0]
# Outputs:
#    preprocessed: system.Dataset
components:
  comp-preprocess:
    executorLabel: exec-preprocess
    inputDefinitions:
      artifacts:
        cases:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
        shard:
          defaultValue: -1.0
          isOptional: true
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        preprocessed:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-preprocess:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - preprocess
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef preprocess(\n    settings: str, cases: Input[Dataset], preprocessed:\
          \ Output[Dataset], shard: int = -1\n) -> None:\n    \"\"\"Register and skull-strip\
          \ the raw cases, or one shard of them.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.preprocess\
          \ import preprocess_cases\n\n    shard_index = None if shard < 0 else int(shard)\n\
          \    with run_task(\"preprocess\", settings, preprocessed, shard=shard_index)\
          \ as task_settings:\n        preprocess_cases(\n            task_settings,\n\
          \            get_artifact_path(cases),\n            get_artifact_path(preprocessed),\n\
          \            shard_index=shard_index or 0,\n            shard_count=1 if\
          \ shard_index is None else task_settings.shards,\n        )\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: preprocess
root:
  dag:
    outputs:
      artifacts:
        preprocessed:
          artifactSelectors:
          - outputArtifactKey: preprocessed
            producerSubtask: preprocess
    tasks:
      preprocess:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-preprocess
        inputs:
          artifacts:
            cases:
              componentInputArtifact: cases
          parameters:
            settings:
              componentInputParameter: settings
            shard:
              componentInputParameter: shard
        taskInfo:
          name: preprocess
  inputDefinitions:
    artifacts:
      cases:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
      shard:
        defaultValue: -1.0
        isOptional: true
        parameterType: NUMBER_INTEGER
  outputDefinitions:
    artifacts:
      preprocessed:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
