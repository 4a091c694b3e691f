"""Pages, figures and summaries of results. Only `page` loads jinja2, and only `figures` matplotlib."""
