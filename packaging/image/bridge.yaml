# The container image's configuration. Add to it with files in conf.d, or with BRIDGE_ variables.
include: conf.d/*.yaml

mqtt: {listen: ":1883"}
stomp: {listen: ":61613"}
amqp: {listen: ":5672"}
xmpp: {listen: ":5222"}
http: {listen: ":8080"}
admin: {listen: ":8161"}

# The commands read the same two variables, so they need no further login inside the container.
users:
  - name: "${BRIDGE_USER}"
    password: "${BRIDGE_PASSWORD}"
    admin: true
