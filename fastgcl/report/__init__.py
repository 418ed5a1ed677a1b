"""Saved runs, compared in one HTML page."""

from fastgcl.report.page import write_report

__all__ = ["write_report"]
