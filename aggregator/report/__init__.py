"""The report: `from_recording` makes a `data.Report`, and `page` turns one into HTML."""
