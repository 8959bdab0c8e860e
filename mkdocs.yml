# The manual as a site. `make docs` builds it into site/, and fails on a broken link.
site_name: SPIRIT
site_description: A toolkit for surgical video
strict: true
# Pages then also open from a folder, without a server.
use_directory_urls: false
hooks: [scripts/site_pages.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # Headings get the anchors that GitHub gives them, so one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Home: index.md
  - Start:
      - start/install.md
      - start/first-run.md
      - start/tutorial.md
  - Guides:
      - guides/own-data.md
      - guides/training.md
      - guides/recipes.md
      - guides/poor-results.md
      - guides/comparing.md
      - guides/predicting.md
      - guides/review.md
      - guides/study.md
      - guides/hiding.md
      - guides/files.md
      - guides/cache.md
      - guides/gpu.md
  - Build on it:
      - building/python.md
      - building/extending.md
      - building/embedding.md
      - building/contributing.md
  - Reference:
      - reference/api.md
      - reference/config.md
      - reference/label-files.md
      - reference/datasets.md
      - reference/metrics.md
      - reference/model.md
      - reference/phase-model.md
      - reference/stored-formats.md
      - reference/glossary.md
      - changelog.md
  - Evidence:
      - evidence/triplets.md
      - evidence/phases.md
      - evidence/intervals.md
      - evidence/performance.md
      - evidence/hiding.md
      - evidence/gpu-checks.md
