# MkDocs refuses a config file that lies beside the pages, so it has this folder.
site_name: rafa_jax
docs_dir: ..
site_dir: ../../runs/manual
use_directory_urls: false # So that the pages open from disk.
exclude_docs: |
  *.py
  *.yml
  __pycache__/

nav:
  - Start and terms: index.md
  - With a table: [practitioner.md, tables.md, promises.md]
  - With a program: [engineer.md, deploying.md]
  - With a paper or a method: [researcher.md, methods.md, papers.md, experiments.md]
  - Look-up: [results.md, api.md, development.md]

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
  navigation_depth: 4
extra_css: [site/manual.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            extensions: [docstrings.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: true}
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false
