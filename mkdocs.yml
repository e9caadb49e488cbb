site_name: codeclab
# The site has the repository's layout, so that a link works in both.
docs_dir: .
site_dir: site
exclude_docs: |
  /*/
  /*.md
  !/README.md
  !/CHANGELOG.md
  !/docs/
  !/experiments/
  !/notebooks/
  !/research/
  /notebooks/*/
  __pycache__/
  *.safetensors

theme:
  name: readthedocs

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight:
      use_pygments: false # the theme highlights in the browser
  - pymdownx.superfences:
      relaxed_headers: true # for the marks that tests/test_docs.py reads

plugins:
  - search
  - same-dir
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      include_source: true
  - mkdocstrings:
      handlers:
        python:
          paths: [research]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__(call|add)__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - README.md
  - Guides:
      - docs/encoding.md
      - docs/live-streams.md
      - docs/corpora.md
      - docs/segmenting.md
      - docs/preparing.md
      - docs/importing.md
      - docs/speaking-model.md
      - docs/finetuning.md
      - docs/omnivoice.md
      - docs/token-batches.md
      - docs/jit.md
      - docs/evaluation.md
      - docs/own-model.md
      - docs/training.md
      - docs/experiments.md
      - docs/hosts.md
  - Reference:
      - docs/models.md
      - docs/sources.md
      - docs/metrics.md
      - docs/formats.md
      - docs/limits.md
      - docs/benchmarks.md
      - docs/studies.md
      - docs/tts-loader.md
      - docs/latent-predictor.md
      - docs/image-processor.md
      - docs/architecture.md
      - docs/glossary.md
      - research/codeclab/assets/nano/README.md
      - research/codeclab/assets/speech/README.md
  - Notebooks:
      - notebooks/README.md
      - notebooks/1-listen.ipynb
      - notebooks/2-corpus.ipynb
      - notebooks/3-table.ipynb
      - notebooks/4-quantizer.ipynb
      - notebooks/5-token-batches.ipynb
      - notebooks/6-image-budgets.ipynb
      - notebooks/7-sentences.ipynb
  - API:
      - docs/api/README.md
      - docs/api/codeclab.md
      - docs/api/data.md
      - docs/api/evaluation.md
      - docs/api/training.md
      - docs/api/models.md
      - docs/api/layers.md
      - docs/api/vision.md
  - CHANGELOG.md
