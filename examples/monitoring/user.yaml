# A login for Prometheus, to include in the broker's configuration. "*" alone would hide the backlogs and the links from it.
users:
  - name: prometheus
    password: "${PROMETHEUS_PASSWORD}"
    allow:
      - actions: [browse]
        queue: ["*", dead, "$vhost/*", "mqtt:*", "share:*", "stomp:*", "xmpp:*", "xmpp-room:*", "link:*", "delay:*"]
