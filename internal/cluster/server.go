package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"bridge/internal/clock"
)

// noPort is one that cannot be bound. The server's DontListen would be the way
// to have no port for clients, but with it the server never connects to its peers.
const noPort = 1 << 16

// catchUpBytes is what a server may have on its way to replicas that are far behind. It waits in memory at both ends.
const catchUpBytes = 4 << 20

// An embedded server is the node's own NATS. Only its peers can reach it.
type embedded struct {
	*server.Server
	name string
}

func startServer(o Options) (*embedded, error) {
	options, err := serverOptions(o)
	if err != nil {
		return nil, err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("starting NATS: %w", err)
	}
	log := serverLog{log: o.Log, fatal: make(chan error, 1)}
	s.SetLogger(log, false, false)
	s.Start()
	e := &embedded{s, o.Name}
	for s.ClusterAddr() == nil || !s.JetStreamEnabled() {
		select {
		case err := <-log.fatal:
			e.close()
			return nil, fmt.Errorf("starting NATS on cluster.listen %s: %w", o.Listen, err)
		case <-time.After(time.Millisecond):
		}
	}
	return e, nil
}

func serverOptions(o Options) (*server.Options, error) {
	host, port, _ := net.SplitHostPort(o.Listen) // config has checked it
	number, _ := strconv.Atoi(port)
	secure, err := peerTLS(o.Secret)
	if err != nil {
		return nil, err
	}
	options := &server.Options{
		ServerName: o.Name, Host: "127.0.0.1", Port: noPort, NoSigs: true,
		JetStream: true, StoreDir: Dir(o.DataDir), SyncAlways: true, DisableJetStreamBanner: true,
		JetStreamMaxCatchup: catchUpBytes,
		Cluster: server.ClusterOpts{
			Name: "bridge", Host: host, Port: number, Advertise: o.Advertise, TLSConfig: secure, TLSTimeout: 5,
			// One account needs one route, besides the one that Raft has. A peer that is silent gets no more requests.
			PoolSize: 1, PingInterval: time.Second, MaxPingsOut: 3,
			Compression: server.CompressionOpts{Mode: server.CompressionOff},
		},
	}
	for _, peer := range o.Peers {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: peer})
	}
	return options, nil
}

func (e *embedded) close() {
	e.Shutdown()
	e.WaitForShutdown()
}

// keepLeadersLocal keeps the streams' Raft leaders on the owner's node. That
// spares each commit a hop, and the loss of any other node stops nothing.
func (e *embedded) keepLeadersLocal(ctx context.Context, nc *nats.Conn, streams ...string) {
	const account = server.DEFAULT_GLOBAL_ACCOUNT
	request := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, e.name)
	for ; ctx.Err() == nil; clock.Sleep(ctx, 2*time.Second) {
		for _, stream := range streams {
			if !e.JetStreamIsStreamLeader(account, stream) && e.JetStreamIsStreamCurrent(account, stream) {
				_ = nc.PublishRequest(fmt.Sprintf(server.JSApiStreamLeaderStepDownT, stream), nc.NewInbox(), request) // the next round shows the outcome
			}
		}
	}
}

// serverLog passes on what NATS logs. Its notices are of use only for debugging.
type serverLog struct {
	log   *slog.Logger
	fatal chan error
}

// routine matches what NATS warns of at every start and stop, and when somebody probes its port.
var routine = regexp.MustCompile(`^Metalayer blocking snapshot|^Waiting for routing|: invalid port|handshake error: (EOF|.*reset by peer)$`)

func (l serverLog) write(level slog.Level, format string, args []any) {
	text := fmt.Sprintf(format, args...)
	if routine.MatchString(text) {
		level = slog.LevelDebug
	}
	if strings.Contains(text, "x509: certificate signed by unknown authority") {
		text += " (do the nodes have the same cluster.secret?)"
	}
	l.log.Log(context.Background(), level, "nats", "says", text)
}

func (l serverLog) Tracef(string, ...any)              {}
func (l serverLog) Debugf(string, ...any)              {}
func (l serverLog) Noticef(format string, args ...any) { l.write(slog.LevelDebug, format, args) }
func (l serverLog) Warnf(format string, args ...any)   { l.write(slog.LevelWarn, format, args) }
func (l serverLog) Errorf(format string, args ...any)  { l.write(slog.LevelWarn, format, args) }

func (l serverLog) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if strings.Contains(err.Error(), ":"+strconv.Itoa(noPort)) {
		return
	}
	l.write(slog.LevelError, format, args)
	select {
	case l.fatal <- err:
	default:
	}
}
