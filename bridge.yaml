# Bridge's configuration. Every key is optional, and as it stands this file gives the defaults.
# To use an example, take the # from the start of its lines. All keys: docs/configuration.md.
#
# Sizes are like 200 mb, durations like 90s or 7d, and none means no limit.
# ${NAME} reads the environment, and variables such as BRIDGE_MQTT_LISTEN override this file.

# Holds store/, temp/ and the self-signed certificate. Relative paths start at this file's folder.
data_dir: data

log:
  level: info # debug, info, warn or error
  format: text # or json

# Each listener takes one address, a list, or off. Write tls://HOST:PORT for TLS.
# An address that is not on loopback needs users or anonymous, further down.
mqtt:
  listen: localhost:1883
stomp:
  listen: localhost:61613
  nack: requeue # or dead, as ActiveMQ does
amqp: # RabbitMQ's clients
  listen: localhost:5672
#  vhosts: [billing] # besides /
xmpp:
  listen: localhost:5222
  domain: localhost # nodes are at pubsub.DOMAIN, rooms at rooms.DOMAIN
#  component: {server: "127.0.0.1:5347", secret: "${XMPP_SECRET}"} # serve both through your own XMPP server
http: # feeds, and WebSocket at /mqtt, /stomp and /xmpp
  listen: localhost:8080
#  allowed_origins: ["https://app.example.org"]
admin: # console, API and metrics
  listen: localhost:8161

# Without these, a self-signed certificate is kept in data_dir.
#tls:
#  cert: cert.pem
#  key: key.pem
#  client_ca: ca.pem # a client certificate from here stands for the user that it names

# Load balancers that may name their clients, by a PROXY header or X-Forwarded-For.
#trusted_proxies: [10.0.0.0/24]

limits:
  memory: 512 mb # past this, messages wait on disk
#  store: 10 gb # for persistent messages; 900 mb on a 32-bit machine
#  temp: 2 gb # for the others, and emptied at start; 200 mb on a 32-bit machine
  when_full: block # hold publishers back, or reject
  block_timeout: none # refuse after blocking this long

# Rules for queues, by glob. All that match apply, and a later key wins.
# With no rule, nothing that was confirmed is dropped: backlogs grow on disk, and then hold publishers back.
#queues:
#  - {match: "mqtt:*", max_bytes: 100 mb} # an absent device keeps only its newest messages
#  - match: "orders*"
#    ttl: 1h
#    max_messages: 100000
#    when_full: drop_oldest # block, reject or drop_oldest
#    dead_store: queue:orders-dead # queue:NAME, topic:NAME or none
#    max_deliveries: 5
#    retry: {delay: 1s, factor: 2, max: 1m}

# Rules for topics, by filter. They take the keys of queues too, for the subscribers' backlogs.
#topics:
#  - {match: "alerts/#", ttl: 10m, history: 50, dead_if_no_consumers: true}

# A route copies messages. With keep: false the source keeps none of those that it takes.
#routes:
#  - {from: "queue:notices", to: ["queue:sms", "topic:all"], selector: "urgent = 'yes'", keep: false}

# XMPP rooms that mirror topics. The first match wins. A room with no post_to is read-only.
rooms:
#  - {room: "tag-{tag}", topic: "notices/tag/{tag}", format: "{{.Topic}}: {{.Text}}"}
  - {room: "{name}", topic: "{name}/#", post_to: "{name}/chat"}

# A link carries messages to and from another broker.
#links:
#  - name: cloud
#    url: mqtts://broker.example.org:8883
#    username: site1
#    password: "${CLOUD_PASSWORD}"
#    out: [{local: "sensors/#", remote: "site1/sensors/#"}]
#    in: [{remote: "site1/cmd/#", local: "cmd/#"}]

# With neither users nor anonymous the broker is open: any login works and may do everything.
# Otherwise a user may do only what allow lists and deny does not.
# The actions are publish, subscribe, browse, purge, redrive and manage.
#roles:
#  - name: device
#    allow: [{actions: [publish, subscribe], topic: ["sensors/{user}/#", "fleet/all"]}]
#    max_connections: 2
#users:
#  - name: ops
#    password_hash: "${OPS_HASH}" # from the passwd command or mosquitto_passwd, or bcrypt
#    admin: true
#  - name: dev1
#    password: "${DEV1_PASSWORD}"
#    roles: [device]
#    allow:
#      - {actions: [publish, subscribe], topic: "devices/{user}/#"}
#      - {actions: [browse, purge], queue: "orders*"}
#    deny:
#      - {actions: [publish], topic: "devices/{user}/firmware"}

# What a client with no login may do.
#anonymous:
#  allow:
#    - {actions: [subscribe], topic: "public/#"}

# Three nodes, each with a block like this, are one broker that outlives the loss of any of them.
#cluster:
#  name: n1
#  listen: 10.0.0.1:6222
#  peers: [10.0.0.2:6222, 10.0.0.3:6222]
#  secret: "${CLUSTER_SECRET}"
#  partitions: 3                       # at least as many as there will be nodes; fixed from the first start
