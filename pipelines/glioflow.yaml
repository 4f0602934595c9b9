# PIPELINE DEFINITION
# Name: glioflow
# Description: From brain MRI scans to gated, served tumour-segmentation models. For research only.
# Inputs:
#    data: str [Default: '']
#    models: str [Default: 'unet,slice-cnn,patch-cnn']
#    preset: str [Default: 'auto']
#    settings: str [Default: '{"seed": 0, "data.skip_invalid": false}']
#    state_uri: str [Default: 's3://glioflow/state']
#    test: str [Default: '']
#    tracking_uri: str [Default: 'http://mlflow:5000']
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
  comp-augment-2:
    executorLabel: exec-augment-2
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
  comp-condition-2:
    dag:
      tasks:
        deploy:
          cachingOptions: {}
          componentRef:
            name: comp-deploy
          dependentTasks:
          - for-loop-3
          - split
          - validate
          inputs:
            artifacts:
              cohort:
                taskOutputArtifact:
                  outputArtifactKey: cohort
                  producerTask: validate
              decisions:
                taskOutputArtifact:
                  outputArtifactKey: pipelinechannel--promote-decision
                  producerTask: for-loop-3
              patients:
                taskOutputArtifact:
                  outputArtifactKey: patients
                  producerTask: split
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          taskInfo:
            name: deploy
        for-loop-3:
          componentRef:
            name: comp-for-loop-3
          dependentTasks:
          - split
          - validate
          inputs:
            artifacts:
              pipelinechannel--split-patients:
                taskOutputArtifact:
                  outputArtifactKey: patients
                  producerTask: split
              pipelinechannel--validate-cohort:
                taskOutputArtifact:
                  outputArtifactKey: cohort
                  producerTask: validate
            parameters:
              pipelinechannel--plan-Output:
                componentInputParameter: pipelinechannel--plan-Output
              pipelinechannel--plan-due:
                componentInputParameter: pipelinechannel--plan-due
              pipelinechannel--plan-folds:
                componentInputParameter: pipelinechannel--plan-folds
              pipelinechannel--plan-plan:
                componentInputParameter: pipelinechannel--plan-plan
              pipelinechannel--plan-settings:
                componentInputParameter: pipelinechannel--plan-settings
              pipelinechannel--plan-shards:
                componentInputParameter: pipelinechannel--plan-shards
          parameterIterator:
            itemInput: pipelinechannel--plan-due-loop-item
            items:
              inputParameter: pipelinechannel--plan-due
          taskInfo:
            name: each model
        ingest:
          cachingOptions: {}
          componentRef:
            name: comp-ingest
          dependentTasks:
          - ingest-shards
          inputs:
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: ingest
        ingest-shards:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-ingest-shards
          inputs:
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
              shards:
                componentInputParameter: pipelinechannel--plan-shards
          taskInfo:
            name: ingest-shards
        preprocess-shards:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-preprocess-shards
          dependentTasks:
          - ingest
          inputs:
            artifacts:
              cases:
                taskOutputArtifact:
                  outputArtifactKey: cases
                  producerTask: ingest
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
              shards:
                componentInputParameter: pipelinechannel--plan-raw_shards
          taskInfo:
            name: preprocess-shards
        report:
          cachingOptions: {}
          componentRef:
            name: comp-report
          dependentTasks:
          - deploy
          - for-loop-3
          - validate
          inputs:
            artifacts:
              cohort:
                taskOutputArtifact:
                  outputArtifactKey: cohort
                  producerTask: validate
              decisions:
                taskOutputArtifact:
                  outputArtifactKey: pipelinechannel--promote-decision
                  producerTask: for-loop-3
            parameters:
              plan:
                componentInputParameter: pipelinechannel--plan-plan
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: report
        split:
          cachingOptions: {}
          componentRef:
            name: comp-split
          dependentTasks:
          - validate
          inputs:
            artifacts:
              cohort:
                taskOutputArtifact:
                  outputArtifactKey: cohort
                  producerTask: validate
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          taskInfo:
            name: split
        validate:
          cachingOptions: {}
          componentRef:
            name: comp-validate
          dependentTasks:
          - ingest
          - preprocess-shards
          inputs:
            artifacts:
              cases:
                taskOutputArtifact:
                  outputArtifactKey: cases
                  producerTask: ingest
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          taskInfo:
            name: validate
    inputDefinitions:
      parameters:
        pipelinechannel--plan-Output:
          parameterType: BOOLEAN
        pipelinechannel--plan-due:
          parameterType: LIST
        pipelinechannel--plan-folds:
          parameterType: LIST
        pipelinechannel--plan-plan:
          parameterType: STRING
        pipelinechannel--plan-raw_shards:
          parameterType: LIST
        pipelinechannel--plan-settings:
          parameterType: STRING
        pipelinechannel--plan-shards:
          parameterType: LIST
  comp-cross-validate:
    dag:
      tasks:
        for-loop-1:
          componentRef:
            name: comp-for-loop-1-4
          inputs:
            artifacts:
              pipelinechannel--cohort:
                componentInputArtifact: cohort
              pipelinechannel--patients:
                componentInputArtifact: patients
            parameters:
              pipelinechannel--folds:
                componentInputParameter: folds
              pipelinechannel--model:
                componentInputParameter: model
              pipelinechannel--plan:
                componentInputParameter: plan
              pipelinechannel--settings:
                componentInputParameter: settings
              pipelinechannel--shards:
                componentInputParameter: shards
          parameterIterator:
            itemInput: pipelinechannel--folds-loop-item
            items:
              inputParameter: pipelinechannel--folds
          taskInfo:
            name: each fold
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
        folds:
          parameterType: LIST
        model:
          parameterType: STRING
        plan:
          parameterType: STRING
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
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
  comp-evaluate-2:
    executorLabel: exec-evaluate-2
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
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - plan
          inputs:
            parameters:
              pipelinechannel--plan-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: plan
              pipelinechannel--plan-due:
                taskOutputParameter:
                  outputParameterKey: due
                  producerTask: plan
              pipelinechannel--plan-folds:
                taskOutputParameter:
                  outputParameterKey: folds
                  producerTask: plan
              pipelinechannel--plan-plan:
                taskOutputParameter:
                  outputParameterKey: plan
                  producerTask: plan
              pipelinechannel--plan-raw_shards:
                taskOutputParameter:
                  outputParameterKey: raw_shards
                  producerTask: plan
              pipelinechannel--plan-settings:
                taskOutputParameter:
                  outputParameterKey: settings
                  producerTask: plan
              pipelinechannel--plan-shards:
                taskOutputParameter:
                  outputParameterKey: shards
                  producerTask: plan
          taskInfo:
            name: anything new
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--plan-Output'] ==
              true
        plan:
          cachingOptions: {}
          componentRef:
            name: comp-plan
          inputs:
            parameters:
              data:
                componentInputParameter: pipelinechannel--data
              gpu:
                runtimeValue:
                  constant: false
              models:
                componentInputParameter: pipelinechannel--models
              preset:
                componentInputParameter: pipelinechannel--preset
              run_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              settings:
                componentInputParameter: pipelinechannel--settings
              state_uri:
                componentInputParameter: pipelinechannel--state_uri
              test:
                componentInputParameter: pipelinechannel--test
              tracking_uri:
                componentInputParameter: pipelinechannel--tracking_uri
          taskInfo:
            name: plan
    inputDefinitions:
      parameters:
        pipelinechannel--data:
          parameterType: STRING
        pipelinechannel--models:
          parameterType: STRING
        pipelinechannel--preset:
          parameterType: STRING
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--state_uri:
          parameterType: STRING
        pipelinechannel--test:
          parameterType: STRING
        pipelinechannel--tracking_uri:
          parameterType: STRING
  comp-for-loop-1:
    dag:
      tasks:
        ingest-shard:
          cachingOptions: {}
          componentRef:
            name: comp-ingest-shard
          inputs:
            parameters:
              settings:
                componentInputParameter: pipelinechannel--settings
              shard:
                componentInputParameter: pipelinechannel--shards-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: ingest-shard
    inputDefinitions:
      parameters:
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: LIST
        pipelinechannel--shards-loop-item:
          parameterType: NUMBER_INTEGER
  comp-for-loop-1-2:
    dag:
      tasks:
        preprocess:
          cachingOptions: {}
          componentRef:
            name: comp-preprocess
          inputs:
            artifacts:
              cases:
                componentInputArtifact: pipelinechannel--cases
            parameters:
              settings:
                componentInputParameter: pipelinechannel--settings
              shard:
                componentInputParameter: pipelinechannel--shards-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: preprocess
    inputDefinitions:
      artifacts:
        pipelinechannel--cases:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: LIST
        pipelinechannel--shards-loop-item:
          parameterType: NUMBER_INTEGER
  comp-for-loop-1-2-2:
    dag:
      tasks:
        score-shard:
          cachingOptions: {}
          componentRef:
            name: comp-score-shard-2
          inputs:
            artifacts:
              bundle:
                componentInputArtifact: pipelinechannel--bundle
              cohort:
                componentInputArtifact: pipelinechannel--cohort
              patients:
                componentInputArtifact: pipelinechannel--patients
            parameters:
              settings:
                componentInputParameter: pipelinechannel--settings
              shard:
                componentInputParameter: pipelinechannel--shards-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: score-shard
    inputDefinitions:
      artifacts:
        pipelinechannel--bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: LIST
        pipelinechannel--shards-loop-item:
          parameterType: NUMBER_INTEGER
  comp-for-loop-1-3:
    dag:
      tasks:
        score-shard:
          cachingOptions: {}
          componentRef:
            name: comp-score-shard
          inputs:
            artifacts:
              bundle:
                componentInputArtifact: pipelinechannel--bundle
              cohort:
                componentInputArtifact: pipelinechannel--cohort
              patients:
                componentInputArtifact: pipelinechannel--patients
            parameters:
              settings:
                componentInputParameter: pipelinechannel--settings
              shard:
                componentInputParameter: pipelinechannel--shards-loop-item
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: score-shard
    inputDefinitions:
      artifacts:
        pipelinechannel--bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: LIST
        pipelinechannel--shards-loop-item:
          parameterType: NUMBER_INTEGER
  comp-for-loop-1-4:
    dag:
      tasks:
        learn:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-learn-2
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: pipelinechannel--cohort
              patients:
                componentInputArtifact: pipelinechannel--patients
            parameters:
              fold:
                componentInputParameter: pipelinechannel--folds-loop-item
              model:
                componentInputParameter: pipelinechannel--model
              plan:
                componentInputParameter: pipelinechannel--plan
              settings:
                componentInputParameter: pipelinechannel--settings
              shards:
                componentInputParameter: pipelinechannel--shards
          taskInfo:
            name: learn
    inputDefinitions:
      artifacts:
        pipelinechannel--cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--folds:
          parameterType: LIST
        pipelinechannel--folds-loop-item:
          parameterType: NUMBER_INTEGER
        pipelinechannel--model:
          parameterType: STRING
        pipelinechannel--plan:
          parameterType: STRING
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: LIST
  comp-for-loop-3:
    dag:
      outputs:
        artifacts:
          pipelinechannel--promote-decision:
            artifactSelectors:
            - outputArtifactKey: decision
              producerSubtask: promote
      tasks:
        cross-validate:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-cross-validate
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: pipelinechannel--validate-cohort
              patients:
                componentInputArtifact: pipelinechannel--split-patients
            parameters:
              folds:
                componentInputParameter: pipelinechannel--plan-folds
              model:
                componentInputParameter: pipelinechannel--plan-due-loop-item
              plan:
                componentInputParameter: pipelinechannel--plan-plan
              settings:
                componentInputParameter: pipelinechannel--plan-settings
              shards:
                componentInputParameter: pipelinechannel--plan-shards
          taskInfo:
            name: cross-validate
        learn:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-learn
          dependentTasks:
          - cross-validate
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: pipelinechannel--validate-cohort
              patients:
                componentInputArtifact: pipelinechannel--split-patients
            parameters:
              fold:
                runtimeValue:
                  constant: -1.0
              model:
                componentInputParameter: pipelinechannel--plan-due-loop-item
              plan:
                componentInputParameter: pipelinechannel--plan-plan
              settings:
                componentInputParameter: pipelinechannel--plan-settings
              shards:
                componentInputParameter: pipelinechannel--plan-shards
          taskInfo:
            name: learn
        promote:
          cachingOptions: {}
          componentRef:
            name: comp-promote
          dependentTasks:
          - register
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: pipelinechannel--validate-cohort
              patients:
                componentInputArtifact: pipelinechannel--split-patients
              version:
                taskOutputArtifact:
                  outputArtifactKey: version
                  producerTask: register
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: promote
        register:
          cachingOptions: {}
          componentRef:
            name: comp-register
          dependentTasks:
          - learn
          inputs:
            artifacts:
              bundle:
                taskOutputArtifact:
                  outputArtifactKey: bundle
                  producerTask: learn
              evaluation:
                taskOutputArtifact:
                  outputArtifactKey: evaluation
                  producerTask: learn
            parameters:
              settings:
                componentInputParameter: pipelinechannel--plan-settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: register
    inputDefinitions:
      artifacts:
        pipelinechannel--split-patients:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--validate-cohort:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--plan-Output:
          parameterType: BOOLEAN
        pipelinechannel--plan-due:
          parameterType: LIST
        pipelinechannel--plan-due-loop-item:
          parameterType: STRING
        pipelinechannel--plan-folds:
          parameterType: LIST
        pipelinechannel--plan-plan:
          parameterType: STRING
        pipelinechannel--plan-settings:
          parameterType: STRING
        pipelinechannel--plan-shards:
          parameterType: LIST
    outputDefinitions:
      artifacts:
        pipelinechannel--promote-decision:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
          isArtifactList: true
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
  comp-ingest-shard:
    executorLabel: exec-ingest-shard
    inputDefinitions:
      parameters:
        settings:
          parameterType: STRING
        shard:
          parameterType: NUMBER_INTEGER
  comp-ingest-shards:
    dag:
      tasks:
        for-loop-1:
          componentRef:
            name: comp-for-loop-1
          inputs:
            parameters:
              pipelinechannel--settings:
                componentInputParameter: settings
              pipelinechannel--shards:
                componentInputParameter: shards
          parameterIterator:
            itemInput: pipelinechannel--shards-loop-item
            items:
              inputParameter: pipelinechannel--shards
          taskInfo:
            name: each shard
    inputDefinitions:
      parameters:
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
  comp-learn:
    dag:
      outputs:
        artifacts:
          bundle:
            artifactSelectors:
            - outputArtifactKey: bundle
              producerSubtask: train
          evaluation:
            artifactSelectors:
            - outputArtifactKey: evaluation
              producerSubtask: evaluate
      tasks:
        augment:
          cachingOptions: {}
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
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: augment
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - augment
          - score-shards
          - train
          inputs:
            artifacts:
              bundle:
                taskOutputArtifact:
                  outputArtifactKey: bundle
                  producerTask: train
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
              samples:
                taskOutputArtifact:
                  outputArtifactKey: samples
                  producerTask: augment
            parameters:
              plan:
                componentInputParameter: plan
              settings:
                componentInputParameter: settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: evaluate
        score-shards:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-score-shards
          dependentTasks:
          - train
          inputs:
            artifacts:
              bundle:
                taskOutputArtifact:
                  outputArtifactKey: bundle
                  producerTask: train
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
            parameters:
              settings:
                componentInputParameter: settings
              shards:
                componentInputParameter: shards
          taskInfo:
            name: score-shards
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          dependentTasks:
          - augment
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
              samples:
                taskOutputArtifact:
                  outputArtifactKey: samples
                  producerTask: augment
            parameters:
              settings:
                componentInputParameter: settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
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
      parameters:
        fold:
          parameterType: NUMBER_INTEGER
        model:
          parameterType: STRING
        plan:
          parameterType: STRING
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
    outputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-learn-2:
    dag:
      outputs:
        artifacts:
          bundle:
            artifactSelectors:
            - outputArtifactKey: bundle
              producerSubtask: train
          evaluation:
            artifactSelectors:
            - outputArtifactKey: evaluation
              producerSubtask: evaluate
      tasks:
        augment:
          cachingOptions: {}
          componentRef:
            name: comp-augment-2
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
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: augment
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate-2
          dependentTasks:
          - augment
          - score-shards
          - train
          inputs:
            artifacts:
              bundle:
                taskOutputArtifact:
                  outputArtifactKey: bundle
                  producerTask: train
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
              samples:
                taskOutputArtifact:
                  outputArtifactKey: samples
                  producerTask: augment
            parameters:
              plan:
                componentInputParameter: plan
              settings:
                componentInputParameter: settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: evaluate
        score-shards:
          cachingOptions:
            enableCache: true
          componentRef:
            name: comp-score-shards-2
          dependentTasks:
          - train
          inputs:
            artifacts:
              bundle:
                taskOutputArtifact:
                  outputArtifactKey: bundle
                  producerTask: train
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
            parameters:
              settings:
                componentInputParameter: settings
              shards:
                componentInputParameter: shards
          taskInfo:
            name: score-shards
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train-2
          dependentTasks:
          - augment
          inputs:
            artifacts:
              cohort:
                componentInputArtifact: cohort
              patients:
                componentInputArtifact: patients
              samples:
                taskOutputArtifact:
                  outputArtifactKey: samples
                  producerTask: augment
            parameters:
              settings:
                componentInputParameter: settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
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
      parameters:
        fold:
          parameterType: NUMBER_INTEGER
        model:
          parameterType: STRING
        plan:
          parameterType: STRING
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
    outputDefinitions:
      artifacts:
        bundle:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-notify:
    executorLabel: exec-notify
    inputDefinitions:
      parameters:
        run_id:
          parameterType: STRING
        settings:
          parameterType: STRING
        state_uri:
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
  comp-plan:
    executorLabel: exec-plan
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        gpu:
          parameterType: BOOLEAN
        models:
          parameterType: STRING
        preset:
          parameterType: STRING
        run_id:
          parameterType: STRING
        settings:
          parameterType: STRING
        state_uri:
          parameterType: STRING
        test:
          parameterType: STRING
        tracking_uri:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
        due:
          parameterType: LIST
        folds:
          parameterType: LIST
        plan:
          parameterType: STRING
        raw_shards:
          parameterType: LIST
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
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
  comp-preprocess-shards:
    dag:
      tasks:
        for-loop-1:
          componentRef:
            name: comp-for-loop-1-2
          inputs:
            artifacts:
              pipelinechannel--cases:
                componentInputArtifact: cases
            parameters:
              pipelinechannel--settings:
                componentInputParameter: settings
              pipelinechannel--shards:
                componentInputParameter: shards
          parameterIterator:
            itemInput: pipelinechannel--shards-loop-item
            items:
              inputParameter: pipelinechannel--shards
          taskInfo:
            name: each shard
    inputDefinitions:
      artifacts:
        cases:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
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
  comp-report:
    executorLabel: exec-report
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
      parameters:
        plan:
          parameterType: STRING
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        page:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-score-shard:
    executorLabel: exec-score-shard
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
      parameters:
        settings:
          parameterType: STRING
        shard:
          parameterType: NUMBER_INTEGER
  comp-score-shard-2:
    executorLabel: exec-score-shard-2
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
      parameters:
        settings:
          parameterType: STRING
        shard:
          parameterType: NUMBER_INTEGER
  comp-score-shards:
    dag:
      tasks:
        for-loop-1:
          componentRef:
            name: comp-for-loop-1-3
          inputs:
            artifacts:
              pipelinechannel--bundle:
                componentInputArtifact: bundle
              pipelinechannel--cohort:
                componentInputArtifact: cohort
              pipelinechannel--patients:
                componentInputArtifact: patients
            parameters:
              pipelinechannel--settings:
                componentInputParameter: settings
              pipelinechannel--shards:
                componentInputParameter: shards
          parameterIterator:
            itemInput: pipelinechannel--shards-loop-item
            items:
              inputParameter: pipelinechannel--shards
          taskInfo:
            name: each shard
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
      parameters:
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
  comp-score-shards-2:
    dag:
      tasks:
        for-loop-1:
          componentRef:
            name: comp-for-loop-1-2-2
          inputs:
            artifacts:
              pipelinechannel--bundle:
                componentInputArtifact: bundle
              pipelinechannel--cohort:
                componentInputArtifact: cohort
              pipelinechannel--patients:
                componentInputArtifact: patients
            parameters:
              pipelinechannel--settings:
                componentInputParameter: settings
              pipelinechannel--shards:
                componentInputParameter: shards
          parameterIterator:
            itemInput: pipelinechannel--shards-loop-item
            items:
              inputParameter: pipelinechannel--shards
          taskInfo:
            name: each shard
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
      parameters:
        settings:
          parameterType: STRING
        shards:
          parameterType: LIST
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
  comp-train-2:
    executorLabel: exec-train-2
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-augment-2:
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-evaluate-2:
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-ingest-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - ingest_shard
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef ingest_shard(settings: str, shard: int) -> None:\n    \"\"\"\
          Decode and normalise one shard of the cases before ingest.\"\"\"\n    from\
          \ glioflow.orchestration.pipeline.parameters import get_snapshot_key\n \
          \   from glioflow.orchestration.pipeline.task_context import run_task\n\
          \    from glioflow.steps.ingest import ingest_shard\n\n    with run_task(\"\
          ingest\", settings, shard=shard) as task_settings:\n        ingest_shard(task_settings,\
          \ shard, task_settings.shards, get_snapshot_key(settings))\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-notify:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - notify
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef notify(settings: str, state_uri: str, run_id: str, status: PipelineTaskFinalStatus)\
          \ -> None:\n    \"\"\"Release the state's lease, and notify the webhook\
          \ unless the run succeeded.\"\"\"\n    from glioflow.orchestration.pipeline.lifecycle\
          \ import end_run\n\n    # `status` is unreliable on a cluster, but kfp.local\
          \ recognises an exit task by that input.\n    end_run(settings, state_uri,\
          \ run_id)\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-plan:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - plan
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef plan(\n    data: str,\n    test: str,\n    preset: str,\n   \
          \ models: str,\n    state_uri: str,\n    tracking_uri: str,\n    settings:\
          \ str,\n    gpu: bool,\n    run_id: str,\n    summary: Output[Markdown],\n\
          \    # kfp.local's conditions can only read an output named Output: whether\
          \ any model is stale.\n) -> NamedTuple(  # type: ignore[valid-type]\n  \
          \  \"Planned\",\n    [\n        (\"Output\", bool),\n        (\"settings\"\
          , str),\n        (\"plan\", str),\n        (\"due\", list[str]),\n     \
          \   (\"folds\", list[int]),\n        (\"shards\", list[int]),\n        (\"\
          raw_shards\", list[int]),\n    ],\n):\n    \"\"\"Acquire the state's lease,\
          \ list the data, resolve the settings and find stale models.\"\"\"\n   \
          \ from glioflow.orchestration.pipeline.lifecycle import plan_run\n\n   \
          \ parameters = {\"data\": data, \"test\": test, \"preset\": preset, \"models\"\
          : models}\n    parameters |= {\"state_uri\": state_uri, \"tracking_uri\"\
          : tracking_uri}\n    return plan_run(settings, parameters, gpu, run_id,\
          \ summary)\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 0.25
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-report:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report(\n    settings: str,\n    plan: str,\n    decisions: Input[list[Artifact]],\n\
          \    cohort: Input[Dataset],\n    summary: Output[Markdown],\n    page:\
          \ Output[HTML],\n) -> None:\n    \"\"\"Write the run's report, and record\
          \ that the run completed.\"\"\"\n    import shutil\n\n    from glioflow.orchestration.pipeline.lifecycle\
          \ import mark_success, publish_run_summary\n    from glioflow.orchestration.pipeline.task_context\
          \ import get_artifact_path, run_task\n    from glioflow.steps.finalize import\
          \ finalize_run\n    from glioflow.steps.plan import RunPlan\n\n    with\
          \ run_task(\"report\", settings) as task_settings:\n        run_plan = RunPlan.from_json(plan,\
          \ \"The plan\")\n        finalize_run(\n            task_settings,\n   \
          \         run_plan,\n            list(map(get_artifact_path, decisions)),\n\
          \            get_artifact_path(cohort),\n        )\n        shutil.copyfile(publish_run_summary(task_settings,\
          \ run_plan, summary), page.path)\n    mark_success(settings)\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-score-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - score_shard
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef score_shard(\n    settings: str,\n    bundle: Input[Model],\n\
          \    cohort: Input[Dataset],\n    patients: Input[Dataset],\n    shard:\
          \ int,\n) -> None:\n    \"\"\"Score one shard of the test patients before\
          \ evaluate.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.steps.evaluate import score_shard\n\
          \n    with run_task(\"evaluate\", settings, shard=shard, **get_model_and_fold(bundle))\
          \ as task_settings:\n        score_shard(\n            task_settings,\n\
          \            get_artifact_path(bundle),\n            get_artifact_path(cohort),\n\
          \            get_artifact_path(patients),\n            shard,\n        \
          \    task_settings.shards,\n        )\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-score-shard-2:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - score_shard
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef score_shard(\n    settings: str,\n    bundle: Input[Model],\n\
          \    cohort: Input[Dataset],\n    patients: Input[Dataset],\n    shard:\
          \ int,\n) -> None:\n    \"\"\"Score one shard of the test patients before\
          \ evaluate.\"\"\"\n    from glioflow.orchestration.pipeline.task_context\
          \ import (\n        get_artifact_path,\n        get_model_and_fold,\n  \
          \      run_task,\n    )\n    from glioflow.steps.evaluate import score_shard\n\
          \n    with run_task(\"evaluate\", settings, shard=shard, **get_model_and_fold(bundle))\
          \ as task_settings:\n        score_shard(\n            task_settings,\n\
          \            get_artifact_path(bundle),\n            get_artifact_path(cohort),\n\
          \            get_artifact_path(patients),\n            shard,\n        \
          \    task_settings.shards,\n        )\n\n"
        image: glioflow:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 0.25
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-train-2:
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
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
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
pipelineInfo:
  description: From brain MRI scans to gated, served tumour-segmentation models. For
    research only.
  name: glioflow
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--data:
              componentInputParameter: data
            pipelinechannel--models:
              componentInputParameter: models
            pipelinechannel--preset:
              componentInputParameter: preset
            pipelinechannel--settings:
              componentInputParameter: settings
            pipelinechannel--state_uri:
              componentInputParameter: state_uri
            pipelinechannel--test:
              componentInputParameter: test
            pipelinechannel--tracking_uri:
              componentInputParameter: tracking_uri
        taskInfo:
          name: run
      notify:
        cachingOptions: {}
        componentRef:
          name: comp-notify
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            run_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            settings:
              componentInputParameter: settings
            state_uri:
              componentInputParameter: state_uri
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
        taskInfo:
          name: notify
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      data:
        defaultValue: ''
        description: 'An s3:// prefix of cases, a DICOMweb address, or a data version.
          Blank: the

          current version, or synthetic phantoms if there is none.'
        isOptional: true
        parameterType: STRING
      models:
        defaultValue: unet,slice-cnn,patch-cnn
        description: The models to train, comma-separated.
        isOptional: true
        parameterType: STRING
      preset:
        defaultValue: auto
        description: auto, demo, cpu, gpu or paper. auto chooses by the data and the
          hardware.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: '{"seed": 0, "data.skip_invalid": false}'
        description: 'Any other settings, as YAML, such as {folds: 5, shards: 8}.'
        isOptional: true
        parameterType: STRING
      state_uri:
        defaultValue: s3://glioflow/state
        description: The s3:// prefix of the persistent state.
        isOptional: true
        parameterType: STRING
      test:
        defaultValue: ''
        description: 'An s3:// prefix of test patients. Blank: they are sampled from
          the data.'
        isOptional: true
        parameterType: STRING
      tracking_uri:
        defaultValue: http://mlflow:5000
        description: The MLflow server.
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-augment:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-augment-2:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-deploy:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-evaluate:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-evaluate-2:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-ingest:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-ingest-shard:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-notify:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-plan:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-preprocess:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-promote:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-register:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-report:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-score-shard:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-score-shard-2:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-split:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-train:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-train-2:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
        exec-validate:
          podMetadata:
            labels:
              app.kubernetes.io/part-of: glioflow
          secretAsEnv:
          - keyToEnv:
            - envVar: GLIOFLOW_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: GLIOFLOW_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: GLIOFLOW_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: GLIOFLOW_TOKEN
              secretKey: GLIOFLOW_TOKEN
            - envVar: GLIOFLOW_WEBHOOK
              secretKey: GLIOFLOW_WEBHOOK
            - envVar: GLIOFLOW_DICOMWEB_TOKEN
              secretKey: GLIOFLOW_DICOMWEB_TOKEN
            - envVar: GLIOFLOW_DICOMWEB_USERNAME
              secretKey: GLIOFLOW_DICOMWEB_USERNAME
            - envVar: GLIOFLOW_DICOMWEB_PASSWORD
              secretKey: GLIOFLOW_DICOMWEB_PASSWORD
            optional: true
            secretName: glioflow
            secretNameParameter:
              runtimeValue:
                constant: glioflow
          securityContext:
            runAsNonRoot: true
