# PIPELINE DEFINITION
# Name: validate
# Description: Check the cases with Great Expectations.
# Inputs:
#    cases: system.Dataset
#    settings: str
# Outputs:
#    cohort: system.Dataset
#    report: system.HTML
components:
  comp-validate:
    executorLabel: exec-validate
    inputDefinitions:
      artifacts:
        cases:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-validate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - validate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef validate(\n    settings: str, cases: Input[Dataset], cohort:\
          \ Output[Dataset], report: Output[HTML]\n) -> None:\n    \"\"\"Check the\
          \ cases with Great Expectations.\"\"\"\n    import shutil\n\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.validate import\
          \ validate_cases\n\n    with run_task(\"validate\", settings, cohort) as\
          \ task_settings:\n        validate_cases(task_settings, get_artifact_path(cases),\
          \ get_artifact_path(cohort))\n        shutil.copyfile(get_artifact_path(cohort)\
          \ / \"report.html\", report.path)\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: validate
root:
  dag:
    outputs:
      artifacts:
        cohort:
          artifactSelectors:
          - outputArtifactKey: cohort
            producerSubtask: validate
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: validate
    tasks:
      validate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-validate
        inputs:
          artifacts:
            cases:
              componentInputArtifact: cases
          parameters:
            settings:
              componentInputParameter: settings
        taskInfo:
          name: validate
  inputDefinitions:
    artifacts:
      cases:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      cohort:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
