from sandgate_client.control import Sandgate
from sandgate_client.errors import SandgateError

__all__ = ["Sandgate", "SandgateError"]
