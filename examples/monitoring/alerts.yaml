# Alert rules for Prometheus. Give each cluster a job of its own, with a name that starts with "bridge".
# After a change, run: promtool test rules alerts_test.yaml
groups:
  - name: bridge
    rules:
      - alert: BridgeDown
        expr: up{job=~"bridge.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.
          description: Check that the broker runs, and that Prometheus's login works.

      - alert: BridgeDiskLimitNear
        expr: bridge_used_bytes{resource!="memory"} / bridge_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has used {{ $value | humanizePercentage }} of limits.{{ $labels.resource }}.'
          description: Find the largest queues with "bridge queues", or raise the limit.

      - alert: BridgeBacklogLarge
        expr: bridge_large_backlog_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The backlog {{ $labels.queue }} is filling the store.
          description: Bring its subscriber back, delete it, or bound it with a rule.

      - alert: BridgePublishersBlocked
        expr: bridge_blocked_clients > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A limit blocks {{ $value }} publishers on {{ $labels.instance }}.
          description: '"bridge clients --blocked" names the limit.'

      - alert: BridgePublishesRefused
        expr: rate(bridge_refused_messages_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps refusing publishes.'
          description: '"bridge clients" shows whose.'

      - alert: BridgeMessagesDropped
        expr: increase(bridge_dropped_messages_total{reason!~"expired|consumer_left|publisher_left"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has dropped messages ({{ $labels.reason }}).'
          description: Give the queue a dead store, or more room.

      - alert: BridgeDeadLetters
        expr: increase(bridge_dead_messages_total{reason!="expired"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has new dead letters ({{ $labels.reason }}).'
          description: Read them with "bridge browse", mend the cause, and redrive them.

      - alert: BridgeDeadStoreFull
        expr: bridge_held_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} failed messages wait for room in a dead store on {{ $labels.instance }}.'
          description: Redrive or purge the dead store, or raise its capacity.

      - alert: BridgeQueueStalled
        expr: |
          bridge_queue_messages{state="ready"} > 0
          and on (job, instance, queue) bridge_queue_consumers > 0
          and on (job, instance, queue) rate(bridge_queue_left_total{outcome="acked"}[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The consumers of {{ $labels.queue }} ack nothing, while {{ $value }} messages wait.
          description: Check the consumers and their selectors.

      - alert: BridgeLinkDown
        expr: bridge_link_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The link {{ $labels.link }} is down.
          description: '"bridge links" shows its last error.'

      - alert: BridgeLinkRefused
        expr: bridge_link_state{state="refused"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The remote of the link {{ $labels.link }} refuses a topic or a subscription.
          description: '"bridge links" shows which.'

      - alert: BridgeComponentDown
        expr: bridge_xmpp_component_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.domain }} is not attached to the XMPP server.'
          description: The broker's log says why.

      - alert: BridgeCertificateExpiring
        expr: bridge_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} has less than 14 days left.
          description: Renew it, and reload.

      - alert: BridgeLoginsFailing
        expr: sum by (job, instance, reason) (rate(bridge_login_failures_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one login a second fails on {{ $labels.instance }} ({{ $labels.reason }}).
          description: The broker's log names the addresses.

      - alert: BridgePartitionUnserved
        expr: max by (job, partition) (bridge_cluster_owner) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node serves partition {{ $labels.partition }}.
          description: Bring two of the three nodes up. "bridge cluster" shows them.

      - alert: BridgePartitionDegraded
        expr: min by (job, partition) (bridge_cluster_partition_healthy) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} may not outlive the loss of another node.
          description: '"bridge cluster" shows which replica is missing.'

      - alert: BridgeNodeUnreachable
        expr: min by (job, node) (bridge_cluster_node_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Another node does not hear from {{ $labels.node }}.
          description: Check the node and the network.

      - alert: BridgeConfigurationDiffers
        expr: min by (job) (bridge_cluster_node_same_config and bridge_cluster_node_up == 1) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The nodes of {{ $labels.job }} have different configurations.
          description: Give all nodes the same file, and reload.
