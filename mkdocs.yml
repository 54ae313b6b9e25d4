site_name: jaxinfer
site_description: Lyapunov spectra, attractor design and inference of stochastic dynamics, in JAX
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options:
              warnings: false

nav:
  - Start:
      - index.md
      - choosing.md
      - cli.md
  - Systems:
      - systems.md
      - simulation.md
      - lyapunov.md
      - sweeps.md
      - bifurcations.md
  - From a behaviour:
      - design.md
      - abc.md
      - gradients.md
  - From a recording:
      - files.md
      - ladder.md
      - inference.md
      - maps.md
      - reconstruct.md
      - hidden.md
      - petab.md
      - prediction.md
      - cardiorespiratory.md
  - Results:
      - results.md
      - plots.md
  - Reference:
      - api.md
      - methods.md
      - limits.md
      - engines.md
      - benchmarks.md
      - extending.md
      - contributing.md
