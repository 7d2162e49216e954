from django.db import models


class BlobChunk(models.Model):
    pk = models.CompositePrimaryKey("blob_id", "index")
    blob_id = models.CharField(max_length=40)
    index = models.PositiveIntegerField()
    key_id = models.CharField(max_length=40, db_index=True)
    is_last = models.BooleanField()
    sealed_data = models.BinaryField()
