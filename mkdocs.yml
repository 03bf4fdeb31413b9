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
  - guide.md
  - Jobs:
      - jobs/meta-analysis.md
      - jobs/ab-tests.md
      - jobs/rates.md
      - jobs/genes.md
      - time-series.md
      - many-fits.md
      - scikit-learn.md
      - from-ebnm.md
      - gallery.md
  - Models:
      - default-call.md
      - families.md
      - noise.md
      - regression.md
  - Results:
      - fits.md
      - decisions.md
      - plots.md
      - diagnostics.md
      - containers.md
      - stored-data.md
  - The papers:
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
