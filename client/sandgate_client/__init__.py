from sandgate_client.control import Sandgate
from sandgate_client.errors import SandgateError, StopDeferred

__all__ = ["Sandgate", "SandgateError", "StopDeferred"]
