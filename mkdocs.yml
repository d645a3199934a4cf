site_name: smee-aggregator
site_dir: build/site
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/connect-a-provider.md
      - how-to/connect-a-language-model.md
      - how-to/classify-a-file.md
      - how-to/classify-in-python.md
      - how-to/combine-a-table.md
      - how-to/add-true-labels.md
      - how-to/review-as-a-team.md
      - how-to/measure-accuracy.md
      - how-to/find-a-rare-class.md
      - how-to/compare-groups.md
      - how-to/change-the-classes.md
      - how-to/ask-other-questions.md
      - how-to/use-features.md
      - how-to/choose-an-encoder.md
      - how-to/keep-items-at-home.md
      - how-to/cut-cost.md
      - how-to/limit-data.md
      - how-to/watch-providers.md
      - how-to/record-and-compare.md
      - how-to/serve.md
      - how-to/run-replicas.md
      - how-to/run-on-ray.md
      - how-to/rank-models.md
      - how-to/use-mock-providers.md
  - Reference:
      - reference/terms.md
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/providers.md
      - reference/files.md
      - reference/tables.md
      - reference/questions.md
      - reference/review-and-report.md
      - reference/http.md
      - reference/redaction.md
      - reference/mock-providers.md
      - reference/errors.md
      - reference/formats.md
  - Explanation:
      - explanation/agreement.md
      - explanation/methods.md
      - explanation/true-labels.md
      - explanation/sending-less.md
      - explanation/privacy.md
      - explanation/transfer.md
      - explanation/architecture.md
      - explanation/benchmarks.md
