from tests.support.model_registry import any_registry, registry

__all__ = ["any_registry", "registry"]
