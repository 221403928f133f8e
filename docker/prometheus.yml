global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rabl
    static_configs:
      - targets: ["london:9098", "paris:9098"]
