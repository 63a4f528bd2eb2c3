package core

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"sync"

	"bridge/internal/binenc"
)

// A procedure is work that one partition asks of another, off the hot path.
// Its argument and its result travel as gob, which matches fields by name: add any, rename none.
type procedure[A, R any] struct {
	name string
	run  func(*Broker, caller, A) (R, error)
}

// A caller is whoever asked for a procedure.
type caller struct {
	context.Context
	partition int
	conn      *peerConn // nil within the partition
}

type nothing struct{}

var (
	describing      procedure[string, QueueInfo]
	listing         procedure[string, []QueueInfo]
	browsing        procedure[pageRequest, page]
	deleting        procedure[string, nothing]
	fencing         procedure[purgeRequest, purgeResult]
	removing        procedure[purgeRequest, purgeResult]
	removingLetters procedure[Address, int64]
	declaring       procedure[declaration, nothing]
	delegating      procedure[[]byte, nothing]

	attaching     procedure[attachment, uint64]
	releasing     procedure[string, nothing]
	subscribing   procedure[subscribeRequest, bool]
	unsubscribing procedure[queueKeyValue, bool]
	unbinding     procedure[string, nothing]
	noting        procedure[queueKeyValue, nothing]
	tuning        procedure[credit, nothing]
	replaying     procedure[replayRequest, replayAnswer]
	hearing       procedure[bool, nothing]

	counting       procedure[nothing, statsReport]
	listingClients procedure[nothing, []ClientStatus]
	listingTopics  procedure[string, []string]
	kicking        procedure[uint64, bool]

	countingConnections procedure[ClientInfo, int64]

	syncing  procedure[nothing, nothing]
	pausing  procedure[uint64, nothing]
	freezing procedure[uint64, nothing]
	resuming procedure[uint64, nothing]
)

// The procedures ask for each other, so they cannot be defined where they are declared.
func init() {
	describing.define("describe", (*Broker).describe)
	listing.define("list", (*Broker).listHere)
	browsing.define("browse", (*Broker).browsePage)
	deleting.define("delete", (*Broker).deleteHere)
	fencing.define("fence", (*Broker).fenceHere)
	removing.define("remove", (*Broker).removeHere)
	removingLetters.define("remove letters", (*Broker).removeLettersHere)
	declaring.define("declare", (*Broker).declareHere)
	delegating.define("commit", (*Broker).commitHere)

	attaching.define("attach", (*Broker).attachProxy)
	releasing.define("release", (*Broker).releaseHere)
	subscribing.define("subscribe", (*Broker).subscribeHere)
	unsubscribing.define("unsubscribe", (*Broker).unsubscribeHere)
	unbinding.define("unbind", (*Broker).unbindHere)
	noting.define("note", (*Broker).noteHere)
	tuning.define("tune", (*Broker).tuneProxy)
	replaying.define("replay", (*Broker).replayPage)
	hearing.define("hear", (*Broker).hear)

	counting.define("stats", (*Broker).statsHere)
	listingClients.define("clients", (*Broker).clientsHere)
	listingTopics.define("topics", (*Broker).recentTopics)
	countingConnections.define("connections", (*Broker).connectionsHere)
	kicking.define("kick", (*Broker).kickHere)

	syncing.define("sync", (*Broker).syncHere)
	pausing.define("pause", (*Broker).pauseHere)
	freezing.define("freeze", (*Broker).freezeHere)
	resuming.define("resume", (*Broker).resumeHere)
}

var procedures = make(map[string]func(conn *peerConn, argument []byte) ([]byte, error))

func (p *procedure[A, R]) define(name string, run func(*Broker, caller, A) (R, error)) {
	p.name, p.run = name, run
	procedures[name] = func(conn *peerConn, argument []byte) ([]byte, error) {
		a, err := fromGob[A](argument)
		if err != nil {
			return nil, err
		}
		result, err := run(conn.broker, caller{conn.ctx, conn.peer.number, conn}, a)
		if err != nil {
			return nil, err
		}
		return toGob(result)
	}
}

func (conn *peerConn) onAsk(r *binenc.Reader, w *binenc.Writer) (err error) {
	name := r.Text()
	run := procedures[name]
	if run == nil {
		return fmt.Errorf("%w request %.80q: partition %d runs an older release", ErrInvalid, name, conn.broker.partition)
	}
	w.B, err = run(conn, r.Rest())
	return err
}

// ask runs p in a partition, which may be the broker's own, and waits out a failover first.
func (p *procedure[A, R]) ask(ctx context.Context, b *Broker, partition int, a A) (result R, err error) {
	if partition == b.partition {
		return p.run(b, caller{ctx, partition, nil}, a)
	}
	conn, err := b.cluster.reach(ctx, partition)
	if err != nil {
		return result, err
	}
	return p.over(conn, a)
}

func (p *procedure[A, R]) over(conn *peerConn, a A) (result R, err error) {
	argument, err := toGob(a)
	if err != nil {
		return result, err
	}
	r, err := conn.call(frameAsk, func(w *binenc.Writer) {
		w.Text(p.name)
		w.B = append(w.B, argument...)
	}).await()
	if err != nil {
		return result, err
	}
	return fromGob[R](r.Rest())
}

// askWithRetry is ask for what does no harm if it happens twice. It asks again if the partition is lost meanwhile.
func (p *procedure[A, R]) askWithRetry(ctx context.Context, b *Broker, partition int, a A) (result R, err error) {
	if partition != b.partition {
		if conn := b.cluster.current(partition); conn != nil {
			if result, err = p.over(conn, a); err == nil || conn.ctx.Err() == nil {
				return result, err
			}
		}
	}
	return p.ask(ctx, b, partition, a)
}

// askAll insists on p in some partitions at once. Each that fails has a zero result, and a part in the error.
func (p *procedure[A, R]) askAll(ctx context.Context, b *Broker, partitions partitionSet, a A) ([]R, error) {
	return inEach(b, partitions, func(partition int) (R, error) { return p.askWithRetry(ctx, b, partition, a) })
}

// poll is askAll, but waits for no failover.
func (p *procedure[A, R]) poll(b *Broker, partitions partitionSet, a A) ([]R, error) {
	return inEach(b, partitions, func(partition int) (result R, err error) {
		if partition == b.partition {
			return p.ask(context.Background(), b, partition, a)
		}
		if conn := b.cluster.current(partition); conn != nil {
			return p.over(conn, a)
		}
		return result, unreachableError(partition)
	})
}

func inEach[R any](b *Broker, partitions partitionSet, do func(partition int) (R, error)) ([]R, error) {
	results, errs := make([]R, b.partitions), make([]error, b.partitions)
	var asking sync.WaitGroup
	for partition := range (partitions &^ only(b.partition)).all {
		asking.Go(func() { results[partition], errs[partition] = do(partition) })
	}
	if partitions.has(b.partition) {
		results[b.partition], errs[b.partition] = do(b.partition)
	}
	asking.Wait()
	return results, errors.Join(errs...)
}

func toGob[T any](v T) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

func fromGob[T any](b []byte) (v T, err error) {
	err = gob.NewDecoder(bytes.NewReader(b)).Decode(&v)
	return v, err
}
