rule_files: [alerts.yaml]

scrape_configs:
  - job_name: bridge
    scrape_interval: 15s
    basic_auth: {username: prometheus, password_file: bridge-password}
    static_configs:
      - targets: ["localhost:8161"] # of a cluster, every node
