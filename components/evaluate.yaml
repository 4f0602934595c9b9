# PIPELINE DEFINITION
# Name: evaluate
# Description: Score a model on the test patients. With `plan`, store the result for the run's report.
# Inputs:
#    bundle: system.Model
#    cohort: system.Dataset
#    patients: system.Dataset
#    plan: str [Default: '']
#    samples: system.Dataset
#    settings: str
# Outputs:
#    confusion: system.ClassificationMetrics
#    evaluation: system.Artifact
#    metrics: system.Metrics
#    report: system.HTML
#    roc: system.ClassificationMetrics
components:
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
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
        plan:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        confusion:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        roc:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    settings: str,\n    bundle: Input[Model],\n  \
          \  samples: Input[Dataset],\n    cohort: Input[Dataset],\n    patients:\
          \ Input[Dataset],\n    evaluation: Output[Artifact],\n    metrics: Output[Metrics],\n\
          \    roc: Output[ClassificationMetrics],\n    confusion: Output[ClassificationMetrics],\n\
          \    report: Output[HTML],\n    plan: str = \"\",\n) -> None:\n    \"\"\"\
          Score a model on the test patients. With `plan`, store the result for the\
          \ run's report.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.orchestration.pipeline.visualizations\
          \ import publish_evaluation\n    from glioflow.steps.evaluate import evaluate_model\n\
          \    from glioflow.steps.finalize import store_evaluation\n    from glioflow.steps.plan\
          \ import RunPlan\n\n    with run_task(\"evaluate\", settings, evaluation,\
          \ **get_model_and_fold(bundle)) as task_settings:\n        evaluate_model(\n\
          \            task_settings, *map(get_artifact_path, (bundle, samples, cohort,\
          \ patients, evaluation))\n        )\n        publish_evaluation(get_artifact_path(evaluation),\
          \ metrics, roc, confusion, report)\n        if plan:\n            store_evaluation(\n\
          \                task_settings, RunPlan.from_json(plan, \"The plan\"), get_artifact_path(evaluation)\n\
          \            )\n\n"
        image: glioflow:0.1.0
pipelineInfo:
  name: evaluate
root:
  dag:
    outputs:
      artifacts:
        confusion:
          artifactSelectors:
          - outputArtifactKey: confusion
            producerSubtask: evaluate
        evaluation:
          artifactSelectors:
          - outputArtifactKey: evaluation
            producerSubtask: evaluate
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: evaluate
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: evaluate
        roc:
          artifactSelectors:
          - outputArtifactKey: roc
            producerSubtask: evaluate
    tasks:
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        inputs:
          artifacts:
            bundle:
              componentInputArtifact: bundle
            cohort:
              componentInputArtifact: cohort
            patients:
              componentInputArtifact: patients
            samples:
              componentInputArtifact: samples
          parameters:
            plan:
              componentInputParameter: plan
            settings:
              componentInputParameter: settings
        taskInfo:
          name: evaluate
  inputDefinitions:
    artifacts:
      bundle:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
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
      plan:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      settings:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      confusion:
        artifactType:
          schemaTitle: system.ClassificationMetrics
          schemaVersion: 0.0.1
      evaluation:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      roc:
        artifactType:
          schemaTitle: system.ClassificationMetrics
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
