# Scrapes each replica directly, since the balancer would answer for any one of them.
scrape_configs:
  - job_name: apus
    scrape_interval: 15s
    static_configs:
      - targets: ["192.0.2.1:5413", "192.0.2.2:5413", "192.0.2.3:5413"]

  - job_name: haproxy
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8405"]
