"""Reading the dashboard's pages and downloads."""

import csv
import io

from tests.reports import documents
from tests.reports.documents import words


class Page(documents.Page):
    """Fails on a page whose tags do not nest."""

    def __init__(self, response, status=200):
        assert response.status_code == status, response.text
        assert response.headers["content-type"].startswith("text/html")
        super().__init__(response.text)

    def handle_starttag(self, tag, attrs):
        super().handle_starttag(tag, attrs)
        if tag in ("link", "input", "br"):
            self.builder.end(tag)

    @property
    def content(self):
        return self.text("content")

    def field(self, name):
        found = self.root.find(f".//*[@name='{name}']")
        return None if found is None else found.get("value", words(found))

    def links(self):
        return [link.get("href") for link in self.root.iter("a")]


def downloaded(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/csv")
    assert response.headers["content-disposition"].startswith("attachment")
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))
