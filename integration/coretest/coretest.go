// Package coretest opens cores for the tests of the packages that build on one: one alone, or two partitions with a connection that can stall.
package coretest

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"bridge/core"
	"bridge/deadstore"
	"bridge/internal/format"
	"bridge/internal/selector"
	"bridge/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Open returns a single node's core with its store in dir. It closes with the test, unless that was done before.
func Open(t testing.TB, dir string) (_ *core.Broker, closeCore func()) {
	t.Helper()
	return open(t, dir, 0, 1)
}

func open(t testing.TB, dir string, partition, of int) (_ *core.Broker, closeCore func()) {
	t.Helper()
	durable, err := store.Open(dir, store.Options{})
	check(t, err)
	temp, err := store.Open(t.TempDir(), store.Options{Scratch: true})
	check(t, err)
	b, err := core.Open(core.Options{
		Store: durable, Temp: temp, Settings: core.Settings{Limits: core.DefaultLimits()},
		ParseSelector: selector.Parse, ParseFormat: format.ParseCore,
		Letter: deadstore.Letter, Partition: partition, Partitions: of,
	})
	check(t, err)
	closeCore = sync.OnceFunc(func() { check(t, errors.Join(b.Close(), durable.Close(), temp.Close())) })
	t.Cleanup(closeCore)
	return b, closeCore
}

// A Pair is partition 0 of two, and its connection to the other.
type Pair struct {
	*core.Broker
	conn stallingConn
}

// OpenPair returns once the two have joined. They close with the test.
func OpenPair(t testing.TB) *Pair {
	t.Helper()
	hub, _ := open(t, t.TempDir(), 0, 2)
	other, _ := open(t, t.TempDir(), 1, 2)
	near, far := net.Pipe()
	p := &Pair{Broker: hub, conn: stallingConn{Conn: near}}
	go hub.Member().ServePeer(1, &p.conn) //nolint:errcheck // it ends with the cores
	go other.Member().ServePeer(0, far)   //nolint:errcheck // likewise
	<-hub.Member().Joined()
	return p
}

// FarQueue returns the name of a queue that lives in the other partition.
func (p *Pair) FarQueue() (name string) {
	for n := 0; name == "" || p.IsHome(name); n++ {
		name = fmt.Sprint("work", n)
	}
	return name
}

// Hold keeps back all that is sent to the other partition, until release.
func (p *Pair) Hold() (release func()) {
	held := make(chan struct{})
	p.conn.held.Store(&held)
	return func() { close(held) }
}

// Cut ends the connection for good.
func (p *Pair) Cut() { _ = p.conn.Close() }

type stallingConn struct {
	net.Conn
	held atomic.Pointer[chan struct{}]
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if held := c.held.Load(); held != nil {
		<-*held
	}
	return c.Conn.Write(p)
}
