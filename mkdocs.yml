site_name: cmix
site_description: Denoising when neither the signal's law nor the noise's is known
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

nav:
  - index.md
  - install.md
  - Using cmix:
      - guide.md
      - families.md
      - containers.md
      - diagnostics.md
      - plots.md
      - stored-data.md
      - from-ebnm.md
      - gallery.md
  - Experiments:
      - regret.md
      - codes.md
  - Extending:
      - writing-a-family.md
      - backend.md
  - Reference:
      - api.md
      - limits.md
      - integration.md
      - benchmarks.md
  - Developing:
      - architecture.md
      - development.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            heading_level: 3
            filters: ["!^_"]
