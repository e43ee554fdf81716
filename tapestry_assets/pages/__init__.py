"""The base template and charts that the report and the weekly review share."""
