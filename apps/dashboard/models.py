from django.db import models


class FormRecord(models.Model):
    """What a form's submission led to, kept for a short time and encrypted under a key that only its browser has.

    The table is unlogged, so that it costs a Stop no write to a disk that may be full.
    """

    id = models.CharField(primary_key=True, max_length=64)
    content = models.BinaryField(null=True)  # null while the submission is being worked on
    has_failed = models.BooleanField(default=False)
    expires_at = models.DateTimeField(db_index=True)
