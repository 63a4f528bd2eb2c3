openapi: 3.1.0
info:
  title: Bridge admin API
  version: "1"
  description: |
    Served on the admin listener. Once the configuration has users, each call logs in with HTTP Basic or a client
    certificate, and a user who is not an admin sees and does only what their permissions allow.
    A name in a path is one percent-encoded segment, so the filter `a/#` is `a%2F%23`.
    A browser cannot send the names `.` and `..` there: write `-` in the path, and add the parameter `name`.
    A list ends when its `next` is empty; until then, pass that as `after`.
servers:
  - url: http://127.0.0.1:8161
security:
  - basic: []
  - bearer: []
  - {}

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the broker is alive. It is not once its store has failed.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether the broker takes clients.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}
  /metrics:
    get:
      operationId: metrics
      summary: Metrics in Prometheus's text format.
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/openapi.yaml:
    get:
      operationId: description
      summary: This file.
      security: []
      responses:
        "200": {description: The file., content: {application/yaml: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/me:
    get:
      operationId: identity
      summary: Who the caller is.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Identity"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/usage:
    get:
      operationId: usage
      summary: The use of memory, store and temp against their limits.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/stats:
    get:
      operationId: stats
      summary: The broker's totals since it started.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/samples:
    get:
      operationId: listSamples
      summary: A few totals of the last hour, 10 seconds apart.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Samples"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/attention:
    get:
      operationId: attention
      summary: What needs attention, of all that the caller may see.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Attention"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues:
    get:
      operationId: listQueues
      summary: List the queues and backlogs that the caller may browse, purge, redrive or manage.
      parameters:
        - {name: match, in: query, schema: {type: string}, description: "A glob with * and ?."}
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/QueuePage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}:
    parameters: [{$ref: "#/components/parameters/queue"}]
    get:
      operationId: showQueue
      summary: A queue's counters, names and rule.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/QueueDetail"}}}}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: declareQueue
      summary: Create a queue or replace its declared rule, which survives restarts and wins over the file. Needs manage.
      parameters:
        - {$ref: "#/components/parameters/rule_dry_run"}
        - {$ref: "#/components/parameters/rule_limit"}
        - {$ref: "#/components/parameters/revision"}
        - {$ref: "#/components/parameters/new"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Rule"}}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/QueueDetail"}, {$ref: "#/components/schemas/RuleEffect"}]}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteQueue
      summary: Delete a queue with its messages, and disconnect its consumers. Needs manage.
      parameters:
        - {name: limit, in: query, schema: {type: integer}, description: "Answer 409, and delete nothing, if it holds more messages than this."}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/messages:
    parameters: [{$ref: "#/components/parameters/queue"}]
    get:
      operationId: browseQueue
      summary: Show ready and delayed messages, and take none. A page ends early after 8 MB. Needs browse.
      parameters:
        - {name: id, in: query, schema: {type: string}, description: "Only the message with this id."}
        - {$ref: "#/components/parameters/selector"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
        - {$ref: "#/components/parameters/max_body"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/MessagePage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/consume:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: consumeQueue
      summary: Take messages from a named queue. What is not acked when the call ends goes back. Needs subscribe.
      parameters:
        - {$ref: "#/components/parameters/selector"}
        - {name: prefetch, in: query, schema: {type: integer}, description: "Most unacked messages, from 1 (the default) to 1,000."}
      requestBody: {description: "Sent while the answer is read: the id of each message to ack, one a line. Its end ends the call.", content: {text/plain: {schema: {type: string}}}}
      responses:
        "200": {$ref: "#/components/responses/Stream"}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/purge:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: purgeQueue
      summary: Drop all that is not on the wire, and the dead letters that came from the queue. Needs purge.
      parameters:
        - {$ref: "#/components/parameters/selector"}
        - {name: keep_dead, in: query, schema: {type: boolean}, description: "Keep the dead letters."}
        - {name: dead_limit, in: query, schema: {type: integer}, description: "Take at most this many dead letters."}
        - {$ref: "#/components/parameters/dry_run"}
        - {$ref: "#/components/parameters/up_to"}
        - {$ref: "#/components/parameters/most"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/QueuePurge"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/redrive:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: redrive
      summary: Put the dead letters in this queue back where they came from. Other messages stay. Needs redrive.
      description: |
        A redrive displaces nothing. It stops with 507 at a destination that is full. Letters that nothing would receive
        stay, and the answer is 409; so do denied ones that the caller may not publish, with 403. The Failure has `redriven`.
      parameters:
        - {$ref: "#/components/parameters/selector"}
        - {name: to, in: query, schema: {type: string}, description: "Send them to this queue, or to topic:NAME, instead."}
        - {$ref: "#/components/parameters/dry_run"}
        - {$ref: "#/components/parameters/up_to"}
        - {$ref: "#/components/parameters/most"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Redrive"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/move:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: move
      summary: Move the messages that wait in this queue. Needs manage and browse here, and publish there.
      description: A move displaces nothing. It stops as a redrive does, and the Failure has `moved`.
      parameters:
        - {name: to, in: query, required: true, schema: {type: string}, description: "queue:NAME or topic:NAME."}
        - {$ref: "#/components/parameters/selector"}
        - {$ref: "#/components/parameters/dry_run"}
        - {$ref: "#/components/parameters/up_to"}
        - {$ref: "#/components/parameters/most"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Move"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/pause:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: pauseQueue
      summary: Stop the queue's deliveries until it is resumed, across restarts too. Needs manage.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/QueueDetail"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/resume:
    parameters: [{$ref: "#/components/parameters/queue"}]
    post:
      operationId: resumeQueue
      summary: Let a paused queue deliver again. Needs manage.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/QueueDetail"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/queues/{name}/dead-letters:
    parameters: [{$ref: "#/components/parameters/queue"}]
    get:
      operationId: groupDeadLetters
      summary: Count this queue's dead letters by origin and reason. Needs browse.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/DeadGroups"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/dead-stores:
    get:
      operationId: listDeadStores
      summary: List the queues that are a dead store.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/DeadStores"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/exchanges:
    get:
      operationId: listExchanges
      summary: List the AMQP exchanges, but for the default one.
      parameters:
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/ExchangePage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/exchanges/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, description: "An exchange."}]
    delete:
      operationId: deleteExchange
      summary: Delete an exchange with its bindings. Needs manage on the topic exchange/NAME.
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/exchanges/{name}/bindings:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, description: "An exchange."}]
    get:
      operationId: listBindings
      summary: List the bindings that lead from an exchange.
      parameters:
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/BindingPage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/exchanges/{name}/destinations:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, description: "An exchange."}]
    get:
      operationId: listDestinations
      summary: Show where an exchange would lead a message. It sends nothing.
      parameters:
        - {name: key, in: query, schema: {type: string}, description: "The routing key."}
        - {name: header, in: query, schema: {type: array, items: {type: string}}, description: "NAME=VALUE."}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Destinations"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/topics:
    get:
      operationId: listTopics
      summary: List the topics that have a retained message or a history, or were published to lately.
      parameters:
        - {name: match, in: query, schema: {type: string}, description: "A filter. The default is #."}
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/TopicPage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/topics/{name}:
    parameters: [{$ref: "#/components/parameters/filter"}]
    get:
      operationId: showTopic
      summary: A topic's names and rule.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Topic"}}}}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: declareTopic
      summary: Replace a filter's declared rule. Needs manage.
      parameters:
        - {$ref: "#/components/parameters/rule_dry_run"}
        - {$ref: "#/components/parameters/rule_limit"}
        - {$ref: "#/components/parameters/revision"}
        - {$ref: "#/components/parameters/new"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Rule"}}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Topic"}, {$ref: "#/components/schemas/RuleEffect"}]}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/topics/{name}/purge:
    parameters: [{$ref: "#/components/parameters/filter"}]
    post:
      operationId: purgeTopic
      summary: Clear retained messages and history. Needs purge.
      parameters:
        - {$ref: "#/components/parameters/dry_run"}
        - {$ref: "#/components/parameters/up_to"}
        - {$ref: "#/components/parameters/most"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/TopicPurge"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/topics/{name}/replay:
    parameters: [{$ref: "#/components/parameters/filter"}]
    post:
      operationId: replay
      summary: Copy a span of the history under this filter into a queue. Needs subscribe, and publish on the queue.
      description: A replay displaces nothing. It stops with 507 at a queue that is full, and the Failure has `replayed`.
      parameters:
        - {name: since, in: query, required: true, schema: {type: string}, description: "How long ago, such as 1h, or a time in RFC 3339."}
        - {name: until, in: query, schema: {type: string}, description: "Likewise. The default is the present."}
        - {name: to, in: query, required: true, schema: {type: string}, description: "The queue, such as queue:orders."}
        - {$ref: "#/components/parameters/selector"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/explorer:
    get:
      operationId: explore
      summary: List topics with their last values and rates. The broker measures those only while a call to /api/v1/watch is open.
      parameters:
        - {name: match, in: query, schema: {type: string}, description: "A filter. The default is #."}
        - {name: prefix, in: query, schema: {type: string}, description: "Only the topics that start with this, such as a branch's name."}
        - {name: fold, in: query, schema: {type: boolean}, description: "Fold the topics that have another / after the prefix into branches."}
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/TopicRowPage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/watch:
    get:
      operationId: watchTopics
      summary: Make the broker measure the topics' rates and last values for as long as this call is open.
      responses:
        "200": {description: "Empty lines. If the broker ends the stream, its last line is a Failure.", content: {application/x-ndjson: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/tail:
    get:
      operationId: tail
      summary: Follow topics, retained messages first. A tail does not count as a consumer. Needs subscribe.
      parameters:
        - {name: filter, in: query, required: true, schema: {type: array, items: {type: string}}}
        - {$ref: "#/components/parameters/selector"}
        - {$ref: "#/components/parameters/max_body"}
        - {name: since, in: query, schema: {type: string}, description: "Begin with the history from this time on, such as 1h, in place of the retained messages."}
        - {name: rate, in: query, schema: {type: integer}, description: "Skip what is over this many messages a second. A line with only `skipped` then counts what no later message has counted."}
      responses:
        "200": {$ref: "#/components/responses/Stream"}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/messages:
    post:
      operationId: publish
      summary: Publish a message. The answer comes once it is safe. Needs publish.
      description: The body may hold several objects, one after another. They are published in order, up to the first that is refused.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Draft"}}}}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/clients:
    get:
      operationId: listClients
      summary: List clients. An admin sees all, another user only that user's.
      parameters:
        - {name: protocol, in: query, schema: {type: string}, description: "Such as mqtt."}
        - {name: blocked, in: query, schema: {type: boolean}, description: "Only those that a limit holds back."}
        - {name: offline, in: query, schema: {type: boolean}, description: "List the clients that have gone instead, as an OfflinePage."}
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/ClientPage"}, {$ref: "#/components/schemas/OfflinePage"}]}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/clients/{name}:
    parameters: [{$ref: "#/components/parameters/client"}]
    get:
      operationId: showClient
      summary: A client's connections, backlogs and last disconnect. It takes the client's name as well as an id.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/ClientDetail"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: disconnect
      summary: Disconnect a client. Admins only.
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/clients/{name}/trace:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, description: "A client id, a JID or a user's name."}]
    get:
      operationId: trace
      summary: Follow a client's packets, from before its login. Admins only.
      responses:
        "200": {description: "One packet on each line. Empty lines keep the connection open.", content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Packet"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/roles:
    get:
      operationId: listRoles
      summary: List the roles of the configuration and of the store. Admins only.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Roles"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/roles/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}, description: "A role's name."}]
    put:
      operationId: putRole
      summary: Store a role, or replace a stored one. It applies at once to the clients of its users. Admins only.
      parameters:
        - {name: new, in: query, schema: {type: boolean}, description: "Refuse to replace a role."}
      requestBody:
        description: The keys of an entry of roles in the configuration, as JSON or YAML.
        content: {application/json: {schema: {type: object}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/RoleChange"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeRole
      summary: Remove a stored role. Admins only.
      parameters:
        - {name: limit, in: query, schema: {type: integer, default: 0}, description: "Refuse with 409 if more users than this would lose the role."}
        - {name: dry_run, in: query, schema: {type: boolean}, description: "Only count those users."}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/RoleRemoval"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/users:
    get:
      operationId: listUsers
      summary: List the users of the configuration and of the store. Admins only.
      parameters:
        - {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/after"}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/UserPage"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/users/{name}:
    parameters: [{$ref: "#/components/parameters/user"}]
    put:
      operationId: putUser
      summary: Store a user, or replace a stored one. Given no password, it keeps the one that it has. Admins only.
      parameters:
        - {name: new, in: query, schema: {type: boolean}, description: "Refuse to replace a user."}
      requestBody:
        description: The keys of an entry of users in the configuration, as JSON or YAML.
        content: {application/json: {schema: {type: object}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/UserChange"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeUser
      summary: Remove a stored user, and disconnect its clients. Admins only.
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/users/{name}/password:
    parameters: [{$ref: "#/components/parameters/user"}]
    put:
      operationId: setPassword
      summary: Change only a stored user's password, and disconnect its clients. Admins only.
      requestBody:
        content: {application/json: {schema: {type: object, properties: {password: {type: string}, password_hash: {type: string}}}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/UserChange"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/cluster:
    get:
      operationId: showCluster
      summary: The cluster as the node that is asked sees it. A single node has no nodes and no partitions.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/links:
    get:
      operationId: listLinks
      summary: The state of each link whose backlog the caller may see.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Links"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/reload:
    post:
      operationId: reload
      summary: Apply the configuration file, all of it or nothing. A 422 says why nothing changed, and a 502 which nodes of a cluster have not reloaded. Admins only.
      responses:
        "200": {description: Done., content: {application/json: {schema: {$ref: "#/components/schemas/Reload"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /api/v1/backup:
    get:
      operationId: backup
      summary: A consistent copy of the store. Admins only.
      responses:
        "200": {description: "The file, with its length in Content-Length.", content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    basic: {type: http, scheme: basic}
    bearer: {type: http, scheme: bearer}

  parameters:
    queue: {name: name, in: path, required: true, schema: {type: string}, description: A named queue or a backlog.}
    filter: {name: name, in: path, required: true, schema: {type: string}, description: "A topic or a filter, as in MQTT."}
    client: {name: name, in: path, required: true, schema: {type: string}, description: A client's id.}
    user: {name: name, in: path, required: true, schema: {type: string}, description: A user's name.}
    search: {name: search, in: query, schema: {type: string}, description: "Text to look for, in any letter case."}
    limit: {name: limit, in: query, schema: {type: integer, default: 100, maximum: 10000}}
    after: {name: after, in: query, schema: {type: string}, description: The previous page's next.}
    selector: {name: selector, in: query, schema: {type: string}, description: A JMS selector over the headers.}
    dry_run: {name: dry_run, in: query, schema: {type: boolean}, description: "Give the same answer, and change nothing."}
    up_to: {name: up_to, in: query, schema: {type: string}, description: "Spare all that came after this last_id of the queue or the topic."}
    most: {name: limit, in: query, schema: {type: integer}, description: "Take at most this many messages, oldest first. 0 takes none."}
    rule_dry_run: {name: dry_run, in: query, schema: {type: boolean}, description: "Answer with a RuleEffect, and change nothing."}
    rule_limit: {name: limit, in: query, schema: {type: integer}, description: "Answer 409 if the rule would displace more messages than this."}
    revision: {name: revision, in: query, schema: {type: string}, description: "Answer 409 unless the declared rule still has this revision."}
    new: {name: new, in: query, schema: {type: boolean}, description: "Answer 409 if the queue, or the filter's rule, exists."}
    max_body: {name: max_body, in: query, schema: {type: integer}, description: Cut each body to this many bytes.}

  responses:
    Text: {description: Plain text., content: {text/plain: {schema: {type: string}}}}
    Stream:
      description: One Message a line. An empty line keeps the connection alive. A last line may be a Failure.
      content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Message"}}}
    Failure:
      description: |
        400 bad input, 401 no or wrong login, 403 not permitted, 404 not found, 405 wrong method,
        409 a user that the configuration has or that exists already, a message that nothing would receive, or a
        condition that no longer holds, 413 too large,
        422 a configuration that was refused, 503 not serving, 507 a limit is reached.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}

  schemas:
    Failure:
      type: object
      properties:
        error: {type: string}
        published: {type: integer, description: "From publish: how many messages are safe, before the one that was refused."}
        redriven: {type: integer, description: "From redrive: how many letters it had moved. Left out if none."}
        moved: {type: integer, description: "The same from move."}
        replayed: {type: integer, description: "From replay: how many messages it had copied. Left out if none."}
    Identity:
      type: object
      properties:
        user: {type: string, description: "Empty for an anonymous caller."}
        admin: {type: boolean}
        version: {type: string}
        may_publish: {type: boolean, description: "Some grant lets the caller publish to a topic."}
        may_declare: {type: boolean, description: "Some grant lets the caller manage a queue."}
    User:
      type: object
      properties:
        name: {type: string}
        stored: {type: boolean, description: "False for a user of the configuration."}
        password_kind: {type: string, enum: [plain, scram, mosquitto, rabbitmq, bcrypt, none]}
        admin: {type: boolean}
        roles: {type: array, items: {type: string}}
        jids: {type: array, items: {type: string}}
        listeners: {type: array, items: {type: string}}
        allow: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        deny: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        max_connections: {type: string, description: "A number, or none."}
        max_rate: {type: string, description: "Such as 100/1s, or none."}
    Grant:
      type: object
      properties:
        actions: {type: array, items: {type: string}}
        topic: {type: array, items: {type: string}}
        queue: {type: array, items: {type: string}}
        listeners: {type: array, items: {type: string}}
        placeholders: {type: string, enum: [escaped, verbatim, none]}
        override: {type: boolean}
    UserPage:
      type: object
      properties:
        users: {type: array, items: {$ref: "#/components/schemas/User"}}
        total: {type: integer}
        next: {type: string}
    UserChange:
      type: object
      allOf: [{$ref: "#/components/schemas/User"}]
      properties:
        warnings: {type: array, items: {type: string}}
    Gauge:
      type: object
      properties:
        used: {type: integer, description: "Bytes."}
        limit: {type: integer, description: "Bytes, or 0 for none."}
    Usage:
      type: object
      properties:
        memory: {$ref: "#/components/schemas/Gauge"}
        store: {$ref: "#/components/schemas/Gauge"}
        temp: {$ref: "#/components/schemas/Gauge"}
    Traffic:
      type: object
      properties:
        clients: {type: integer}
        received: {type: integer, description: "Messages from clients."}
        received_bytes: {type: integer}
        sent: {type: integer, description: "Messages to clients."}
        sent_bytes: {type: integer}
    Stats:
      type: object
      properties:
        time: {type: string, format: date-time}
        started: {type: string, format: date-time}
        usage: {$ref: "#/components/schemas/Usage"}
        protocols: {type: object, additionalProperties: {$ref: "#/components/schemas/Traffic"}}
        blocked: {type: integer, description: "Publishers that a limit holds back."}
        blockages: {type: array, items: {$ref: "#/components/schemas/Blockage"}, description: "The 10 commonest causes of that."}
        subscriptions: {type: integer}
        retained: {type: integer}
        queues: {type: integer}
        refused: {type: integer, description: "Publishes that were refused."}
        dead: {type: object, additionalProperties: {type: integer}, description: "Dead-stored messages, by reason."}
        dropped: {type: object, additionalProperties: {type: integer}, description: "Dropped messages, by reason."}
        topic_purges: {type: integer, description: "How often topics were purged."}
        unreached_partitions: {type: array, items: {type: integer}, description: "In a failover: the partitions that these totals lack."}
        large_backlogs:
          type: array
          items: {$ref: "#/components/schemas/LargeBacklog"}
          description: |
            Empty until backlogs fill half of their three quarters of the store. Then the five largest with no bound in each
            partition, largest first, as far as the caller may see them.
    LargeBacklog:
      type: object
      properties:
        name: {type: string}
        bytes: {type: integer, description: "What it takes of the store."}
        blocking: {type: boolean, description: "Publishes that would enter it wait or are refused."}
        rule: {type: string, description: "A line for the configuration file that would bound it, by dropping its oldest messages."}
    Queue:
      type: object
      properties:
        name: {type: string}
        ready: {type: integer}
        delayed: {type: integer}
        held: {type: integer, description: "Those of the delayed that have failed, and wait for room in the dead store."}
        unacked: {type: integer}
        bytes: {type: integer}
        consumers: {type: integer}
        enqueued: {type: integer, description: "The sum of ready, delayed, unacked, acked, purged, dead and dropped."}
        acked: {type: integer}
        purged: {type: integer}
        dead: {type: integer}
        dropped: {type: integer}
        fill: {type: integer, description: "How much of max_messages or max_bytes is taken, in percent; 0 if it has neither."}
        paused: {type: boolean}
        oldest: {type: string, format: date-time, description: "When its oldest message was published. Not in the list of dead stores."}
    QueuePage:
      type: object
      properties:
        queues: {type: array, items: {$ref: "#/components/schemas/Queue"}}
        total: {type: integer, description: "On all pages together."}
        next: {type: string}
    QueueDetail:
      type: object
      allOf: [{$ref: "#/components/schemas/Queue"}, {$ref: "#/components/schemas/Terms"}]
      properties:
        owner: {type: string, description: "The user who made a backlog."}
        filters: {type: array, items: {type: string}, description: "The first 100 that feed it."}
        last_purge: {$ref: "#/components/schemas/LastPurge"}
        last_id: {type: string, description: "The id of its newest message, or 0. Pass it as up_to."}
    LastPurge:
      type: object
      properties:
        time: {type: string, format: date-time}
        user: {type: string}
    Terms:
      type: object
      properties:
        names: {type: array, items: {$ref: "#/components/schemas/Spelling"}}
        policy: {$ref: "#/components/schemas/Rule", description: "What holds, from the defaults, the file and the declared rule."}
        declared: {$ref: "#/components/schemas/Rule"}
        revision: {type: string, description: "Changes with the declared rule."}
        allowed: {type: array, items: {type: string}, description: "The actions that the caller may take here."}
        failure_store: {type: string, description: "Takes what is rejected, undeliverable or past max_deliveries: dead_store if a rule sets that, else queue:dead."}
        immediate_retries: {type: integer, description: "How many nacks bring a message back at once, before retry.delay applies. 0 if a rule sets retry."}
    Spelling:
      type: object
      properties:
        protocol: {type: string}
        name: {type: string}
    Rule:
      type: object
      properties:
        ttl: {type: string, description: "Such as 90s, 7d or none."}
        max_messages: {type: [string, integer], description: "A number, or none."}
        max_bytes: {type: [string, integer], description: "Such as 200 mb, or none."}
        when_full: {type: string, enum: [block, reject, drop_oldest]}
        dead_store: {type: string, description: "queue:NAME, topic:NAME or none."}
        max_deliveries: {type: [string, integer]}
        retry: {$ref: "#/components/schemas/Retry"}
        router: {type: string, enum: [round_robin, exclusive]}
        history: {type: [string, integer], description: "Topics only."}
        dead_if_no_consumers: {type: boolean, description: "Topics only."}
        expect_every: {type: string, description: "Topics only. Such as 10m, or none."}
    Retry:
      type: object
      properties:
        delay: {type: string}
        factor: {type: number}
        max: {type: string}
    Topic:
      type: object
      allOf: [{$ref: "#/components/schemas/Terms"}]
      properties:
        name: {type: string}
        last_id: {type: string, description: "No message has a higher id yet. Pass it as up_to."}
    TopicPage:
      type: object
      properties:
        topics: {type: array, items: {type: string}}
        total: {type: integer}
        next: {type: string}
    QueuePurge:
      type: object
      properties:
        purged: {type: integer}
        unacked: {type: integer, description: "Left with their consumers."}
        dead_purged: {type: integer}
    TopicPurge:
      type: object
      properties:
        purged: {type: integer}
    Redrive:
      type: object
      properties:
        redriven: {type: integer}
    Replay:
      type: object
      properties:
        replayed: {type: integer}
    Move:
      type: object
      properties:
        moved: {type: integer}
    RuleEffect:
      type: object
      properties:
        displaced: {type: integer, description: "Waiting messages that would no longer fit, or be kept."}
    DeadStores:
      type: object
      properties:
        queues: {type: array, items: {$ref: "#/components/schemas/Queue"}}
    DeadGroup:
      type: object
      properties:
        origin: {type: string, description: "queue:NAME or topic:NAME."}
        reason: {type: string}
        count: {type: integer}
        newest: {type: string, format: date-time}
        selector: {type: string, description: "Picks this group, to browse, redrive or purge it."}
    DeadGroups:
      type: object
      properties:
        groups: {type: array, items: {$ref: "#/components/schemas/DeadGroup"}}
        partial: {type: boolean, description: "Counting stopped at 100,000 letters or 1,000 groups."}
    Header:
      type: object
      properties:
        name: {type: string}
        value: {type: string}
    Payload:
      type: object
      properties:
        body: {type: string, description: "If it is UTF-8 without NUL."}
        body_base64: {type: string, contentEncoding: base64, description: "Otherwise."}
    Message:
      type: object
      allOf: [{$ref: "#/components/schemas/Payload"}]
      properties:
        id: {type: string}
        name: {type: string, description: "The topic or queue that it was sent to."}
        headers: {type: object, additionalProperties: {type: string}, description: "The first value of each name."}
        header_list: {type: array, items: {$ref: "#/components/schemas/Header"}, description: "All headers in order, if a name repeats."}
        source: {type: string, description: "Where its sender sent it, before any route, move or dead store: queue:NAME or topic:NAME."}
        priority: {type: integer, description: "From 0 to 9; the default is 4."}
        attempts: {type: integer, description: "Its deliveries that have failed, as max_deliveries counts them."}
        size: {type: integer, description: "Of the whole body."}
        truncated: {type: boolean, description: "Cut by max_body."}
        time: {type: string, format: date-time}
        expires: {type: string, format: date-time, description: "By its own deadline or a rule's."}
        due: {type: string, format: date-time}
        content_type: {type: string}
        reply_to: {type: string}
        correlation_id: {type: string}
        group: {type: string}
        persistent: {type: boolean}
        retained: {type: boolean, description: "A tail replayed it."}
        skipped: {type: integer, description: "Messages that a tail's rate left out before this one."}
    MessagePage:
      type: object
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Message"}}
        next: {type: string}
    Draft:
      type: object
      allOf: [{$ref: "#/components/schemas/Payload"}]
      properties:
        to: {type: string, description: "queue:NAME or topic:NAME. Required."}
        headers: {type: object, additionalProperties: {type: string}, description: "Those with a meaning in STOMP, such as reply-to, have it here."}
        header_list: {type: array, items: {$ref: "#/components/schemas/Header"}, description: "More headers, in order. A name may repeat."}
        content_type: {type: string}
        ttl: {type: string}
        retain: {type: boolean}
        persistent: {type: boolean, description: "True unless given."}
    Connection:
      type: object
      properties:
        id: {type: string}
        protocol: {type: string}
        name: {type: string}
        user: {type: string}
        remote: {type: string}
        since: {type: string, format: date-time}
        blocked: {type: boolean}
        last_refusal: {type: string, description: "Why its last refused publish was refused."}
        blocked_by: {type: string, description: "The limit that holds it back. Only while it is blocked."}
        filters: {type: array, items: {type: string}, description: "The first 100 of its subscriptions. A queue is written queue:NAME."}
        subscriptions: {type: integer}
        unacked: {type: integer}
        received: {type: integer}
        sent: {type: integer}
        dropped: {type: integer}
        refused: {type: integer, description: "Its publishes that were refused or not permitted, at any QoS."}
    ClientPage:
      type: object
      properties:
        clients: {type: array, items: {$ref: "#/components/schemas/Connection"}}
        total: {type: integer}
        next: {type: string}
    OfflineClient:
      type: object
      properties:
        protocol: {type: string}
        name: {type: string}
        user: {type: string}
        remote: {type: string}
        last_seen: {type: string, format: date-time}
        reason: {type: string}
        refused: {type: integer, description: "The publishes that were refused on its last connection."}
        last_refusal: {type: string}
    ClientDetail:
      type: object
      properties:
        name: {type: string}
        connections: {type: array, items: {$ref: "#/components/schemas/Connection"}}
        last_disconnects: {type: array, items: {$ref: "#/components/schemas/OfflineClient"}}
        backlogs: {type: array, items: {$ref: "#/components/schemas/ClientBacklog"}}
    ClientBacklog:
      type: object
      allOf: [{$ref: "#/components/schemas/Queue"}]
      properties:
        filters: {type: array, items: {type: string}}
    Blockage:
      type: object
      properties:
        cause: {type: string}
        queue: {type: string, description: "The queue that the cause names, if any."}
        publishers: {type: integer}
    Sample:
      type: object
      properties:
        time: {type: string, format: date-time}
        received: {type: integer, description: "Messages since the start."}
        sent: {type: integer, description: "Messages since the start."}
        memory: {type: integer, description: "Bytes in use."}
        store: {type: integer, description: "Bytes in use."}
        temp: {type: integer, description: "Bytes in use."}
    Samples:
      type: object
      properties:
        samples: {type: array, items: {$ref: "#/components/schemas/Sample"}}
    Concern:
      type: object
      properties:
        kind: {type: string, enum: [node, partition, block, limit, link, component, certificate, held, full, dead, paused, growing]}
        name: {type: string, description: "Of the node, partition, limit, link, domain or queue."}
        urgent: {type: boolean}
        text: {type: string}
    Attention:
      type: object
      properties:
        concerns: {type: array, items: {$ref: "#/components/schemas/Concern"}}
    TopicRow:
      type: object
      properties:
        name: {type: string, description: "A branch's ends in /."}
        topics: {type: integer, description: "Only in a branch: how many topics it stands for."}
        rate: {type: number, description: "Messages a second, over about the last 10 seconds."}
        last: {$ref: "#/components/schemas/LastValue"}
    LastValue:
      type: object
      description: The first 128 bytes of a topic's newest message. It needs subscribe.
      allOf: [{$ref: "#/components/schemas/Payload"}]
      properties:
        size: {type: integer}
        truncated: {type: boolean}
        time: {type: string, format: date-time}
        retained: {type: boolean}
    TopicRowPage:
      type: object
      properties:
        rows: {type: array, items: {$ref: "#/components/schemas/TopicRow"}}
        total: {type: integer}
        next: {type: string}
        watched_seconds: {type: number, description: "How long the broker has been measuring."}
        partial: {type: boolean, description: "There are too many topics to measure them all."}
    Role:
      type: object
      properties:
        name: {type: string}
        stored: {type: boolean, description: "False for a role of the configuration."}
        users: {type: integer, description: "The listed users that have it."}
        admin: {type: boolean}
        allow: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        deny: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        max_connections: {type: string}
        max_rate: {type: string}
    RoleChange:
      type: object
      allOf: [{$ref: "#/components/schemas/Role"}]
      properties:
        warnings: {type: array, items: {type: string}}
    RoleRemoval:
      type: object
      properties:
        users: {type: integer, description: "The listed users that lose it, and the connected ones that have it from a token or the hook."}
    Roles:
      type: object
      properties:
        roles: {type: array, items: {$ref: "#/components/schemas/Role"}}
    OfflinePage:
      type: object
      properties:
        clients: {type: array, items: {$ref: "#/components/schemas/OfflineClient"}}
        total: {type: integer}
        next: {type: string}
    Packet:
      type: object
      properties:
        time: {type: string, format: date-time}
        protocol: {type: string}
        client: {type: string}
        remote: {type: string}
        direction: {type: string, enum: [in, out, note]}
        text: {type: string, description: "For people to read. It holds no password and no body."}
    Exchange:
      type: object
      properties:
        name: {type: string}
        type: {type: string, enum: [direct, fanout, topic, headers]}
        durable: {type: boolean}
        auto_delete: {type: boolean}
        internal: {type: boolean}
        alternate: {type: string}
        bindings: {type: integer}
    ExchangePage:
      type: object
      properties:
        exchanges: {type: array, items: {$ref: "#/components/schemas/Exchange"}}
        total: {type: integer}
        next: {type: string}
    Binding:
      type: object
      properties:
        destination: {type: string, description: "queue:NAME or exchange:NAME."}
        key: {type: string}
        arguments: {type: object, additionalProperties: {type: string}}
    BindingPage:
      type: object
      properties:
        bindings: {type: array, items: {$ref: "#/components/schemas/Binding"}}
        total: {type: integer}
        next: {type: string}
    Destinations:
      type: object
      properties:
        destinations: {type: array, items: {type: string}, description: "queue:NAME or topic:NAME."}
    Link:
      type: object
      properties:
        name: {type: string}
        url: {type: string}
        state: {type: string, enum: [connecting, connected, throttled, refused, disconnected]}
        since: {type: string, format: date-time}
        last_error: {type: string, description: "Stays after a reconnect."}
        last_error_at: {type: string, format: date-time}
        waiting: {type: integer}
        sent: {type: integer}
        received: {type: integer}
        refused: {type: integer}
        echoes: {type: integer, description: "Not passed on, because they had crossed already."}
        twins: {type: array, items: {type: string}, description: "The clients here that are the remote's own links back to this broker."}
        connects: {type: integer}
        retries: {type: integer, description: "Refusals after which the message was kept."}
        held_topics: {type: integer, description: "Topics that wait because the remote refuses them."}
        sessions_lost: {type: integer, description: "Times that the remote had forgotten the link's session."}
        session_expiry: {type: integer, description: "In seconds, if the remote has set a limit."}
    Links:
      type: object
      properties:
        links: {type: array, items: {$ref: "#/components/schemas/Link"}}
    Status:
      type: object
      properties:
        node: {type: string, description: "The one that answers."}
        nodes: {type: array, items: {$ref: "#/components/schemas/Member"}}
        partitions: {type: array, items: {$ref: "#/components/schemas/Partition"}}
        mismatch: {type: string, description: "Only while the nodes run releases that cannot serve together: which runs which, and what to do."}
    Member:
      type: object
      properties:
        name: {type: string}
        up: {type: boolean}
        version: {type: string}
        same_config: {type: boolean, description: "Its configuration agrees with that of the node that answers, addresses and paths aside."}
    Partition:
      type: object
      properties:
        number: {type: integer}
        owner: {type: string, description: "Empty while there is none."}
        health: {type: string, enum: [healthy, degraded, unavailable]}
        warm: {type: array, items: {type: string}, description: "The nodes that could take over with little to read."}
        bytes: {type: integer, description: "Of the messages in its stream."}
        replicas: {type: array, items: {$ref: "#/components/schemas/Replica"}, description: "Empty while their leader does not answer."}
    Replica:
      type: object
      properties:
        name: {type: string, description: "The NATS server's, which is the node's if that embeds it."}
        leader: {type: boolean}
        current: {type: boolean}
        lag: {type: integer, description: "Entries of the Raft log that it lacks."}
    Reload:
      type: object
      properties:
        changed: {type: array, items: {type: string}}
        needs_restart: {type: array, items: {type: string}}
