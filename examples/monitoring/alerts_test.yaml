# Each alert fires for the instance or the cluster that has the fault, and not for a similar one that has none.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="bridge",instance="a"}', values: 0x60}
      - {series: 'up{job="bridge-quiet",instance="b"}', values: 1x24 0 1x35}
    alert_rule_test:
      - alertname: BridgeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: bridge, instance: a}
            exp_annotations:
              summary: Prometheus cannot scrape a.
              description: Check that the broker runs, and that Prometheus's login works.

  - interval: 1m
    input_series:
      - {series: 'bridge_used_bytes{job="bridge",instance="a",resource="store"}', values: 90x60}
      - {series: 'bridge_limit_bytes{job="bridge",instance="a",resource="store"}', values: 100x60}
      - {series: 'bridge_used_bytes{job="bridge-quiet",instance="b",resource="store"}', values: 70x60}
      - {series: 'bridge_limit_bytes{job="bridge-quiet",instance="b",resource="store"}', values: 100x60}
      - {series: 'bridge_used_bytes{job="bridge-quiet",instance="b",resource="memory"}', values: 100x60}
      - {series: 'bridge_limit_bytes{job="bridge-quiet",instance="b",resource="memory"}', values: 100x60}
    alert_rule_test:
      - alertname: BridgeDiskLimitNear
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, resource: store}
            exp_annotations:
              summary: a has used 90% of limits.store.
              description: Find the largest queues with "bridge queues", or raise the limit.

  - interval: 1m
    input_series:
      - {series: 'bridge_large_backlog_bytes{job="bridge",instance="a",queue="mqtt:dev1"}', values: 1000x60}
      - {series: 'bridge_large_backlog_bytes{job="bridge-quiet",instance="b",queue="mqtt:dev1"}', values: _x22 1000x8}
    alert_rule_test:
      - alertname: BridgeBacklogLarge
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, queue: "mqtt:dev1"}
            exp_annotations:
              summary: The backlog mqtt:dev1 is filling the store.
              description: Bring its subscriber back, delete it, or bound it with a rule.

  - interval: 1m
    input_series:
      - {series: 'bridge_blocked_clients{job="bridge",instance="a"}', values: 3x60}
      - {series: 'bridge_blocked_clients{job="bridge-quiet",instance="b"}', values: 0x27 3x3}
    alert_rule_test:
      - alertname: BridgePublishersBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: bridge, instance: a}
            exp_annotations:
              summary: A limit blocks 3 publishers on a.
              description: '"bridge clients --blocked" names the limit.'

  - interval: 1m
    input_series:
      - {series: 'bridge_refused_messages_total{job="bridge",instance="a"}', values: 0+5x60}
      - {series: 'bridge_refused_messages_total{job="bridge-quiet",instance="b"}', values: 0x26 5x10}
    alert_rule_test:
      - alertname: BridgePublishesRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a}
            exp_annotations:
              summary: a keeps refusing publishes.
              description: '"bridge clients" shows whose.'

  - interval: 1m
    input_series:
      - {series: 'bridge_dropped_messages_total{job="bridge",instance="a",reason="rejected"}', values: 0x25 1x10}
      - {series: 'bridge_dropped_messages_total{job="bridge-quiet",instance="b",reason="expired"}', values: 0+5x60}
      - {series: 'bridge_dropped_messages_total{job="bridge-quiet",instance="b",reason="rejected"}', values: 7x25 0x10}
    alert_rule_test:
      - alertname: BridgeMessagesDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, reason: rejected}
            exp_annotations:
              summary: a has dropped messages (rejected).
              description: Give the queue a dead store, or more room.

  - interval: 1m
    input_series:
      - {series: 'bridge_dead_messages_total{job="bridge",instance="a",reason="rejected"}', values: 0x25 1x10}
      - {series: 'bridge_dead_messages_total{job="bridge-quiet",instance="b",reason="expired"}', values: 0+5x60}
      - {series: 'bridge_dead_messages_total{job="bridge-quiet",instance="b",reason="rejected"}', values: 7x60}
    alert_rule_test:
      - alertname: BridgeDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, reason: rejected}
            exp_annotations:
              summary: a has new dead letters (rejected).
              description: Read them with "bridge browse", mend the cause, and redrive them.

  - interval: 1m
    input_series:
      - {series: 'bridge_held_messages{job="bridge",instance="a"}', values: 3x60}
      - {series: 'bridge_held_messages{job="bridge-quiet",instance="b"}', values: 0x60}
    alert_rule_test:
      - alertname: BridgeDeadStoreFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a}
            exp_annotations:
              summary: 3 failed messages wait for room in a dead store on a.
              description: Redrive or purge the dead store, or raise its capacity.

  - interval: 1m
    input_series:
      - {series: 'bridge_queue_messages{job="bridge",instance="a",queue="jobs",state="ready"}', values: 3x60}
      - {series: 'bridge_queue_consumers{job="bridge",instance="a",queue="jobs"}', values: 1x60}
      - {series: 'bridge_queue_left_total{job="bridge",instance="a",queue="jobs",outcome="acked"}', values: 9x60}
      - {series: 'bridge_queue_messages{job="bridge-quiet",instance="b",queue="jobs",state="ready"}', values: 3x60}
      - {series: 'bridge_queue_consumers{job="bridge-quiet",instance="b",queue="jobs"}', values: 1x60}
      - {series: 'bridge_queue_left_total{job="bridge-quiet",instance="b",queue="jobs",outcome="acked"}', values: 0+1x60}
      - {series: 'bridge_queue_messages{job="bridge-quiet",instance="b",queue="dead",state="ready"}', values: 3x60}
      - {series: 'bridge_queue_consumers{job="bridge-quiet",instance="b",queue="dead"}', values: 0x60}
      - {series: 'bridge_queue_left_total{job="bridge-quiet",instance="b",queue="dead",outcome="acked"}', values: 0x60}
    alert_rule_test:
      - alertname: BridgeQueueStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, queue: jobs, state: ready}
            exp_annotations:
              summary: The consumers of jobs ack nothing, while 3 messages wait.
              description: Check the consumers and their selectors.

  - interval: 1m
    input_series:
      - {series: 'bridge_link_up{job="bridge",instance="a",link="cloud"}', values: 0x60}
      - {series: 'bridge_link_up{job="bridge-quiet",instance="b",link="cloud"}', values: 1x27 0x3}
    alert_rule_test:
      - alertname: BridgeLinkDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, link: cloud}
            exp_annotations:
              summary: The link cloud is down.
              description: '"bridge links" shows its last error.'

  - interval: 1m
    input_series:
      - {series: 'bridge_link_state{job="bridge",instance="a",link="cloud",state="refused"}', values: 1x60}
      - {series: 'bridge_link_state{job="bridge-quiet",instance="b",link="cloud",state="refused"}', values: 0x60}
      - {series: 'bridge_link_state{job="bridge-quiet",instance="b",link="cloud",state="connected"}', values: 1x60}
    alert_rule_test:
      - alertname: BridgeLinkRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, link: cloud, state: refused}
            exp_annotations:
              summary: The remote of the link cloud refuses a topic or a subscription.
              description: '"bridge links" shows which.'

  - interval: 1m
    input_series:
      - {series: 'bridge_xmpp_component_up{job="bridge",instance="a",domain="rooms.localhost"}', values: 0x60}
      - {series: 'bridge_xmpp_component_up{job="bridge-quiet",instance="b",domain="rooms.localhost"}', values: 1x60}
    alert_rule_test:
      - alertname: BridgeComponentDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, domain: rooms.localhost}
            exp_annotations:
              summary: rooms.localhost is not attached to the XMPP server.
              description: The broker's log says why.

  - interval: 1m
    input_series:
      - {series: 'bridge_tls_certificate_expiry_timestamp_seconds{job="bridge",instance="a"}', values: 1000000x60}
      - {series: 'bridge_tls_certificate_expiry_timestamp_seconds{job="bridge-quiet",instance="b"}', values: 2000000x60}
    alert_rule_test:
      - alertname: BridgeCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a}
            exp_annotations:
              summary: The certificate of a has less than 14 days left.
              description: Renew it, and reload.

  - interval: 1m
    input_series:
      - {series: 'bridge_login_failures_total{job="bridge",instance="a",protocol="mqtt",reason="refused"}', values: 0+120x60}
      - {series: 'bridge_login_failures_total{job="bridge-quiet",instance="b",protocol="mqtt",reason="refused"}', values: 0+30x60}
    alert_rule_test:
      - alertname: BridgeLoginsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, instance: a, reason: refused}
            exp_annotations:
              summary: More than one login a second fails on a (refused).
              description: The broker's log names the addresses.

  - interval: 1m
    input_series:
      - {series: 'bridge_cluster_owner{job="bridge",instance="a",partition="0",node="n1"}', values: 0x60}
      - {series: 'bridge_cluster_owner{job="bridge",instance="a",partition="0",node="n2"}', values: 0x60}
      - {series: 'bridge_cluster_owner{job="bridge-quiet",instance="b",partition="0",node="n1"}', values: 0x60}
      - {series: 'bridge_cluster_owner{job="bridge-quiet",instance="b",partition="0",node="n2"}', values: 1x60}
    alert_rule_test:
      - alertname: BridgePartitionUnserved
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: bridge, partition: "0"}
            exp_annotations:
              summary: No node serves partition 0.
              description: Bring two of the three nodes up. "bridge cluster" shows them.

  - interval: 1m
    input_series:
      - {series: 'bridge_cluster_partition_healthy{job="bridge",instance="a",partition="0"}', values: 0x60}
      - {series: 'bridge_cluster_partition_healthy{job="bridge-quiet",instance="b",partition="0"}', values: 1x25 0x5}
    alert_rule_test:
      - alertname: BridgePartitionDegraded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, partition: "0"}
            exp_annotations:
              summary: Partition 0 may not outlive the loss of another node.
              description: '"bridge cluster" shows which replica is missing.'

  - interval: 1m
    input_series:
      - {series: 'bridge_cluster_node_up{job="bridge",instance="a",node="n2"}', values: 0x60}
      - {series: 'bridge_cluster_node_up{job="bridge-quiet",instance="b",node="n2"}', values: 1x27 0x3}
    alert_rule_test:
      - alertname: BridgeNodeUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge, node: n2}
            exp_annotations:
              summary: Another node does not hear from n2.
              description: Check the node and the network.

  - interval: 1m
    input_series:
      - {series: 'bridge_cluster_node_same_config{job="bridge",instance="a",node="n2"}', values: 0x60}
      - {series: 'bridge_cluster_node_up{job="bridge",instance="a",node="n2"}', values: 1x60}
      - {series: 'bridge_cluster_node_same_config{job="bridge-quiet",instance="b",node="n2"}', values: 0x60}
      - {series: 'bridge_cluster_node_up{job="bridge-quiet",instance="b",node="n2"}', values: 0x60}
    alert_rule_test:
      - alertname: BridgeConfigurationDiffers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bridge}
            exp_annotations:
              summary: The nodes of bridge have different configurations.
              description: Give all nodes the same file, and reload.
