"""Serves product pages through Django's ORM, and prints each one's time in microseconds.

Usage: orm.py PORT DATABASE SECONDS
"""

import random
import sys
import time

import django
from django.conf import settings
from django.db import models, transaction

port, name, seconds = sys.argv[1:]
settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": port,
            "NAME": name,
            "USER": "postgres",
        }
    },
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
)
django.setup()


class Category(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "categories"


class Product(models.Model):
    category = models.ForeignKey(Category, models.PROTECT)
    name = models.TextField()
    price = models.DecimalField(max_digits=10, decimal_places=2)
    stock = models.IntegerField()

    class Meta:
        app_label = "shop"
        db_table = "products"


class Review(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    stars = models.IntegerField()
    body = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "reviews"


def view(key: int) -> None:
    product = Product.objects.select_related("category").get(pk=key)
    reviews = Review.objects.filter(product=product)
    list(reviews.order_by("-id")[:10])
    reviews.aggregate(models.Count("id"), models.Avg("stars"))
    list(Product.objects.filter(category=product.category).order_by("price", "id")[:5])


@transaction.atomic
def buy(key: int) -> None:
    Product.objects.filter(pk=key).update(stock=models.F("stock") - 1)
    Review.objects.create(product_id=key, stars=5, body="would buy again")


def main() -> None:
    view(1)  # Connecting is not timed.
    end = time.monotonic() + int(seconds)
    while (start := time.monotonic()) < end:
        if random.random() < 0.05:
            buy(random.randint(1, 20000))
        else:
            view(int(20000 ** random.random()))  # Low keys are the popular ones.
        print(round((time.monotonic() - start) * 1e6))


main()
