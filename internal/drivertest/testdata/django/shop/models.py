from django.db import models


class Item(models.Model):
    caption = models.TextField()

    class Meta:
        db_table = "items"
        managed = False


class Order(models.Model):
    note = models.TextField()
    quantity = models.IntegerField(default=1)
