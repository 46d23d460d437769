from django.http import HttpResponse
from django.urls import path

from .models import Item


def read(request):
    return HttpResponse(Item.objects.get(pk=1).caption)


def write(request):
    Item(pk=1, caption="after").save()
    return HttpResponse()


urlpatterns = [path("read", read), path("write", write)]
