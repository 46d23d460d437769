from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.test import TestCase, TransactionTestCase


class Checks:
    def test_reads_follow_writes(self):
        for count in range(3):
            self.assertEqual(User.objects.count(), count)
            self.assertEqual(User.objects.count(), count)
            User.objects.create(username=f"user{count}")

    def test_a_failed_block_leaves_nothing(self):
        with self.assertRaises(IntegrityError), transaction.atomic():
            User.objects.create(username="twice")
            self.assertEqual(User.objects.count(), 1)
            User.objects.create(username="twice")
        self.assertEqual(User.objects.count(), 0)


class RolledBack(Checks, TestCase):
    pass


class Truncated(Checks, TransactionTestCase):
    pass
