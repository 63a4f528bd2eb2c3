package cluster

import (
	"time"
	_ "unsafe" // for go:linkname
)

// A JetStream replica calls an election after a random 4 to 9 seconds without a leader, and a failover waits for two
// such elections: the lease's and the stream's. NATS has no option for that, so its variable is set by name.
// The least wait stays as it is, so a slow leader is deposed no sooner than NATS allows for. Should a release
// of NATS rename the variable, this one would stand alone: failovers would take longer, and a test would fail.

const latestElection = 5500 * time.Millisecond

//go:linkname maxElectionTimeout github.com/nats-io/nats-server/v2/server.maxElectionTimeout
var maxElectionTimeout time.Duration

//go:linkname minElectionTimeout github.com/nats-io/nats-server/v2/server.minElectionTimeout
var minElectionTimeout time.Duration

// It is set before any server can read it.
func init() {
	if minElectionTimeout <= latestElection-time.Second { // with less of a spread, votes would often be split
		maxElectionTimeout = min(maxElectionTimeout, latestElection)
	}
}
