configs:
- config_name: default
  data_files: data/*.parquet
