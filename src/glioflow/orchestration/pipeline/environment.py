"""The environment variables through which a task gets its credentials and its S3 endpoint.

KFP's launcher runs in the task's container and configures its own artifact store from `AWS_*`.
So the pod gets those variables with a prefix, and only the task's process removes it.
"""

import os

_PREFIX = "GLIOFLOW_"
_AWS_SECRET_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
_OTHER_SECRET_KEYS = (
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "GLIOFLOW_TOKEN",
    "GLIOFLOW_WEBHOOK",
    "GLIOFLOW_DICOMWEB_TOKEN",
    "GLIOFLOW_DICOMWEB_USERNAME",
    "GLIOFLOW_DICOMWEB_PASSWORD",
)
S3_ENDPOINT_VARIABLE = f"{_PREFIX}AWS_ENDPOINT_URL"
SECRET_VARIABLES = {key: _PREFIX + key for key in _AWS_SECRET_KEYS} | {
    key: key for key in _OTHER_SECRET_KEYS
}
"""The pod's variable for each key of the Kubernetes secret."""


def export_aws_variables() -> None:
    """Set `AWS_*` from `GLIOFLOW_AWS_*`. A variable without a prefixed value is unchanged."""
    if os.environ.get(SECRET_VARIABLES["AWS_ACCESS_KEY_ID"]):
        # A session token is valid only with the access key that is being replaced.
        os.environ.pop("AWS_SESSION_TOKEN", None)
    for name in (*_AWS_SECRET_KEYS, "AWS_ENDPOINT_URL"):
        if value := os.environ.get(_PREFIX + name):
            os.environ[name] = value
