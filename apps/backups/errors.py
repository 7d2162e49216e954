from apps.core.errors import SandgateError


class BackupError(SandgateError):
    pass
