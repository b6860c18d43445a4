"""The page that compares runs with the report: figures, tables and verdicts on its claims."""
