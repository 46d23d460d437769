"""Prints 200 reads of a row, changes it on another connection, and prints one more read."""

import sys
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import setup_testing_defaults

from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()

from shop import views


def request(name):
    """Goes through WSGI, since Django's test client keeps the connection open between requests."""
    environ = {"PATH_INFO": "/" + name}
    setup_testing_defaults(environ)
    response = application(environ, lambda status, headers: None)
    response.close()
    return response


def call(name):
    return getattr(views, name)(None)


get = {"orm": call, "atomic-requests": request}[sys.argv[1]]
for _ in range(200):
    print(get("read").content.decode())
# Each thread has its own connection.
ThreadPoolExecutor().submit(get, "write").result()
print(get("read").content.decode())
