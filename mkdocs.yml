site_name: ranksplit
site_description: Robust PCA for video, images and tables
docs_dir: build/docs # written by docs/tools/build_manual.py
site_dir: build/site
use_directory_urls: false # so that the site opens from disk

theme:
  font: false # web fonts come from another host
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Jobs:
      - Video: video.md
      - Video results: video-results.md
      - Images: images.md
      - Tables: tables.md
      - Time series: series.md
      - Recipes: recipes.md
      - Arrays: decompose.md
      - scikit-learn: estimator.md
      - Video and image files: formats.md
      - Large data: large-data.md
      - Reports and plots: reports.md
      - Saving: saving.md
      - Moving from other packages: moving.md
  - Methods:
      - The default method: auto.md
      - Choosing a method: choosing.md
      - Comparing methods: compare.md
      - All methods: methods.md
  - Reference:
      - Command line: command-line.md
      - API: api.md
      - Benchmarks: benchmarks.md
      - Published experiments: experiments.md
      - Architecture: architecture.md
      - Changelog: CHANGELOG.md
