"""The HTML report: static pages that work from a folder, with no network."""

INDEX = "report/index.html"
