"""Server and deployment settings. They exclude the token, because settings are logged."""

from pydantic import Field

from glioflow.storage.documents import SettingsSection


class KServeSettings(SettingsSection):
    image: str | None = Field(
        None,
        min_length=1,
        description="The serving image; cluster.kserve sets it for runs on Kubeflow. "
        "Empty: deploy does not use Kubernetes.",
    )
    secret: str = Field(
        "glioflow", min_length=1, description="The secret with the server's token and credentials."
    )
    image_pull_secret: str | None = Field(
        None, min_length=1, description="The secret for a private image repository."
    )
    kubeconfig: str | None = Field(
        None, pattern="^/", description="A kubeconfig's absolute path. Empty: the service account."
    )
    ready_seconds: float = Field(
        600, gt=0, description="Timeout for the rollout of the InferenceService's new pods."
    )


class ServingSettings(SettingsSection):
    endpoint: str | None = Field(
        None,
        pattern=r"^https?://[^/@\s]+(/\S*)?$",
        description="URL of the server that deploy verifies. Empty: it starts a temporary one.",
    )
    deploy_seconds: float = Field(
        120, gt=0, description="Timeout for the endpoint to serve a new champion."
    )
    poll_seconds: float = Field(
        2, gt=0, description="Interval at which the server polls the registry for champions."
    )
    queue: int = Field(
        32, ge=1, description="Maximum number of queued requests. Further ones get HTTP 429."
    )
    max_upload_mb: int = Field(320, ge=1, description="Maximum request body size, in MiB.")
    upload_seconds: float = Field(120, gt=0, description="Timeout for receiving a request body.")
    kserve: KServeSettings = Field(
        default_factory=KServeSettings, description="The InferenceService that deploy applies."
    )
