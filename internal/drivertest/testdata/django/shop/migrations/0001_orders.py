from django.db import migrations, models


def add_order(apps, schema_editor):
    apps.get_model("shop", "Order").objects.create(note="first")


class Migration(migrations.Migration):
    operations = [
        migrations.CreateModel("Order", [("id", models.AutoField(primary_key=True)), ("note", models.TextField())]),
        migrations.RunPython(add_order),
    ]
