version: "2"

run:
  build-tags: [external, long]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [bridge]

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - gosec
    - intrange
    - makezero
    - mirror
    - modernize
    - nilerr
    - nilnil
    - nolintlint
    - predeclared
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign

  settings:
    depguard:
      rules:
        core:
          files: ["${config-path}/core/**", "!$test"]
          list-mode: strict
          allow: [$gostd, bridge/core, bridge/internal/binenc, golang.org/x/sync/semaphore, github.com/tidwall/btree, bridge/internal/clock, bridge/internal/prefetch, bridge/internal/stack]
        mapping:
          files: ["${config-path}/mapping/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/mapping, bridge/internal/clock, bridge/internal/format, bridge/internal/xmlstream]
          deny: [{pkg: bridge, desc: mapping holds pure functions over the core's types}]
        operations:
          files: ["${config-path}/store/**", "${config-path}/purge/**", "${config-path}/deadstore/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/internal/binenc]
          deny: [{pkg: bridge, desc: imports point at core}]
        mqtt:
          files: ["${config-path}/mqtt/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/mapping, bridge/internal/prefetch, bridge/internal/transport, bridge/internal/unacked, bridge/mqtt]
          deny: &adapter [{pkg: bridge, desc: "an adapter imports core, mapping, internal/transport and internal/unacked"}]
        stomp:
          files: ["${config-path}/stomp/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/mapping, bridge/internal/transport, bridge/internal/unacked, bridge/stomp, bridge/internal/stompframe]
          deny: *adapter
        amqp:
          files: ["${config-path}/amqp/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/mapping, bridge/internal/transport, bridge/internal/unacked, bridge/amqp, bridge/purge]
          deny: *adapter
        xmpp:
          files: ["${config-path}/xmpp/**", "!$test"]
          list-mode: lax
          allow: [bridge/core, bridge/mapping, bridge/internal/transport, bridge/internal/unacked, bridge/xmpp, bridge/internal/format, bridge/internal/xmlstream, bridge/purge, bridge/deadstore]
          deny: *adapter
        images:
          files: ["!${config-path}/packaging/**", "!$test"]
          deny: [{pkg: github.com/google/go-containerregistry, desc: it stays out of the broker's binary}]
        bbolt:
          files: ["!${config-path}/store/**", "!$test"]
          deny: [{pkg: go.etcd.io/bbolt, desc: no bbolt type leaves store}]
    errcheck:
      exclude-functions:
        - (io.Closer).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      forbid:
        - {pattern: '^(print|println)$', msg: left over from debugging}
        - {pattern: '^[tb]\.Skip', msg: a test that cannot run fails and says what it needs}
    funlen: {lines: 70, statements: -1}
    gocognit: {min-complexity: 30}
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # codecs narrow integers whose range they have checked
        - G304 # the operator names the files
    nolintlint: {require-explanation: true, require-specific: true}
    revive:
      enable-default-rules: true
    sloglint: {static-msg: true, key-naming-case: snake}

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (_test\.go|^integration/)
        linters: [gosec, funlen, bodyclose, unparam, errname]
      - path: _test\.go
        text: stringsbuilder # a test's few lines of text read better with +=
