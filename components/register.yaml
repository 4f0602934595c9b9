# PIPELINE DEFINITION
# Name: register
# Description: Register a model in MLflow with its card and lineage.
# Inputs:
#    bundle: system.Model
#    evaluation: system.Artifact
#    settings: str
# Outputs:
#    version: system.Artifact
components:
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        version:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-register:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register(\n    settings: str, bundle: Input[Model], evaluation:\
          \ Input[Artifact], version: Output[Artifact]\n) -> None:\n    \"\"\"Register\
          \ a model in MLflow with its card and lineage.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.steps.register import register_model\n\
          \n    with run_task(\"register\", settings, version, **get_model_and_fold(bundle))\
          \ as task_settings:\n        register_model(\n            task_settings,\n\
          \            *map(get_artifact_path, (bundle, evaluation, version)),\n \
          \       )\n        version.metadata.update(bundle.metadata)\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: register
root:
  dag:
    outputs:
      artifacts:
        version:
          artifactSelectors:
          - outputArtifactKey: version
            producerSubtask: register
    tasks:
      register:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-register
        inputs:
          artifacts:
            bundle:
              componentInputArtifact: bundle
            evaluation:
              componentInputArtifact: evaluation
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: register
  inputDefinitions:
    artifacts:
      bundle:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      evaluation:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      version:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
