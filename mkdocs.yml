site_name: lightning-graph-zoo
site_description: Graph-learning methods for PyTorch Lightning, from Python and the command line.
use_directory_urls: false # so that the built pages also open from a folder
exclude_docs: hooks/
hooks:
  - docs/hooks/reference.py
  - docs/hooks/tabs.py
watch: [zoo, datamodules, callbacks]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  features:
    - content.code.copy
    - content.tabs.link
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]
extra: {generator: false}

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tabbed: {alternate_style: true}

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            preload_modules: [datamodules] # zoo exports some of its names
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Installing: installing.md
  - Guides:
      - Bring your data:
          - files.md
          - columns.md
          - edges.md
          - molecules.md
          - text.md
          - data.md
          - limits.md
      - Train:
          - auto.md
          - training.md
          - scores.md
          - spreading.md
          - resuming.md
          - compare.md
          - figures.md
          - wandb.md
      - Predict:
          - predicting.md
          - new-data.md
          - explaining.md
          - uncertainty.md
          - links.md
          - edge-tables.md
          - few-shot.md
          - export.md
          - safety.md
      - Scale up:
          - large-graphs.md
          - gpu.md
          - scaling.md
      - Extend:
          - layers.md
          - extending.md
          - architecture.md
  - Methods:
      - tasks.md
      - idgl.md
      - gssc.md
      - gpm.md
      - fgl.md
      - agentgfm.md
      - trees.md
      - baselines.md
  - Results:
      - defaults.md
      - results.md
      - performance.md
  - Reference:
      - reference/functions.md
      - reference/commands.md
      - reference/models.md
      - reference/sources.md
      - reference/layers.md
      - reference/steps.md
      - reference/callbacks.md
      - reference/contract.md
