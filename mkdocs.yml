site_name: rpvbnn
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [theme/wrap.css]
exclude_docs: theme/*.py
validation:
  anchors: warn
nav:
  - Overview: index.md
  - Guides:
      - tutorial.md
      - your-data.md
      - panels.md
      - blocks.md
      - evaluate.md
      - experiments.md
      - clusters.md
      - extending.md
  - Reference:
      - glossary.md
      - method.md
      - statistics.md
      - configuration.md
      - file-formats.md
      - model-format.md
      - api.md
      - architecture.md
  - Measurements:
      - accuracy.md
      - performance.md
      - reproduction.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/theme/defaults.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_options: {warn_unknown_params: false}
