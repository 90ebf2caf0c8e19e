"""A suite's results as one page.

The site that Great Expectations builds loads scripts from five hosts, carries the time and random
ids, and leaves some values unescaped. This page shows the same results without any of that.
"""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from nightschool.core.records import replace_text
from nightschool.data.validation.great_expectations import Finding

# The page's Jinja template. Its policy forbids scripts, and loading from any host.
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Data Docs: {{ suite }}</title>
<style>
  :root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
  body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
  table { border-collapse: collapse; width: 100%; }
  th, td { border-bottom: 1px solid #8884; padding: .4rem .6rem; text-align: left; }
  td { vertical-align: top; overflow-wrap: break-word; }
  small { display: block; opacity: .7; }
  .examples { overflow-x: auto; font-size: .85rem; white-space: pre-wrap; }
  .passed { color: #2a8a4a; } .warning { color: #b87700; } .failed { color: #d33; }
</style>
</head>
<body>
<h1>Data Docs: {{ suite }}</h1>
<p>Great Expectations checked {{ rows }} rows.
{{ findings | selectattr("passed") | list | length }} of {{ findings | length }} expectations
were met.</p>
<table>
<tr><th>Status</th><th>Expectation</th><th>Observed</th></tr>
{% for finding in findings | sort(attribute="passed") %}
{% set status = "passed" if finding.passed else "failed" if finding.fatal else "warning" %}
<tr>
<th class="{{ status }}">{{ status }}</th>
<td>{{ finding.title }}
{% if finding.rule.description %}<small>{{ finding.sentence }}</small>{% endif %}
<small><code>{{ finding.rule.type }}</code></small></td>
<td>{{ finding.observed }}</td>
</tr>
{% endfor %}
</table>
{% for finding in findings | selectattr("examples") | sort(attribute="passed") %}
<h2>Unexpected rows: {{ finding.title }}</h2>
<div class="examples"><table>
<tr>{% for name in finding.examples[0] %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in finding.examples %}
<tr>{% for name, value in row | items %}<td>{{ value }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endfor %}
</body>
</html>
"""


def write_data_docs(folder: Path, suite: str, rows: int, findings: Sequence[Finding]) -> Path:
    """Write data_docs/index.html under `folder`, and return its path."""
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = folder / "data_docs" / "index.html"
    replace_text(page, jinja.from_string(_PAGE).render(suite=suite, rows=rows, findings=findings))
    return page
