site_name: compsmc
site_dir: build/manual
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/front_page.py]
exclude_docs: "*.py\n__pycache__"
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: false
            docstring_section_style: list
            # Docstrings describe related arguments together, and leave types to the signature.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
nav:
  - Start: index.md
  - Filter and estimate: [filter.md, estimation.md]
  - Segment recordings: [recordings.md, parts.md]
  - Find a grammar: grammar.md
  - Learn from demonstrations: demonstrations.md
  - Reproduce the papers: [modular.md, recomp.md]
  - Look up: [results.md, method.md, formats.md, devices.md, reference.md, development.md]
