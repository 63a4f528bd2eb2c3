package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/partset"
	"bridge/core/internal/rpc"
	"bridge/core/operator"
)

// A procedure is work that one partition asks of another.
type procedure[A, R any] rpc.Procedure[A, R]

// A caller is whoever asked for a procedure.
type caller struct {
	context.Context
	partition int
	conn      *peerConn // nil within the partition
}

type nothing struct{}

type instants = map[string]Instant

const (
	describeQueue    procedure[string, operator.QueueInfo]        = "describe"
	listQueues       procedure[string, []operator.QueueInfo]      = "list"
	browseQueue      procedure[pageRequest, page]                 = "browse"
	deleteQueue      procedure[deletion, int64]                   = "delete"
	fenceQueue       procedure[purgeRequest, purgeResult]         = "fence"
	removeSelected   procedure[purgeRequest, purgeResult]         = "remove"
	removeLetters    procedure[lettersRequest, int64]             = "remove letters"
	declareRule      procedure[declaration, nothing]              = "declare"
	countDisplaced   procedure[declaration, int64]                = "displaced"
	pauseQueue       procedure[pauseRequest, nothing]             = "pause queue"
	findOldest       procedure[[]string, instants]                = "oldest"
	changeDefinition procedure[[]byte, QueueStatus]               = "define"
	pullProxy        procedure[uint64, pullAnswer]                = "pull"
	commitMove       procedure[[]byte, nothing]                   = "commit"
	attachProxy      procedure[proxyRequest, uint64]              = "attach"
	releaseClaim     procedure[string, nothing]                   = "release"
	subscribeQueue   procedure[subscribeRequest, bool]            = "subscribe"
	subscribeSince   procedure[sinceRequest, nothing]             = "subscribe since"
	unsubscribeQueue procedure[queueKeyValue, bool]               = "unsubscribe"
	unbindQueue      procedure[string, nothing]                   = "unbind"
	putInTable       procedure[queueKeyValue, nothing]            = "note"
	tuneProxy        procedure[credit, nothing]                   = "tune"
	replayPage       procedure[replayRequest, replayAnswer]       = "replay"
	firstPages       procedure[firstPagesRequest, []replayAnswer] = "first pages"
	hearTopics       procedure[[]string, nothing]                 = "heard topics"
	holdHistory      procedure[uint64, nothing]                   = "hold history"
	markHistory      procedure[nothing, uint64]                   = "mark history"
	releaseHistory   procedure[uint64, nothing]                   = "release history"
	makeQueue        procedure[string, nothing]                   = "make queue"
	awaitInterest    procedure[bool, time.Duration]               = "hear"
	reportStats      procedure[nothing, statsReport]              = "stats"
	listTopics       procedure[string, []string]                  = "topics"
	kickClient       procedure[uint64, bool]                      = "kick"
	askObserver      procedure[[]byte, []byte]                    = "observer"
	countConnections procedure[ClientInfo, int64]                 = "connections"
	syncAll          procedure[nothing, nothing]                  = "sync"
	beginPause       procedure[uint64, nothing]                   = "pause"
	freezeStore      procedure[uint64, nothing]                   = "freeze"
	endPause         procedure[uint64, nothing]                   = "resume"
)

func (cl *cluster) handleProcedures() {
	b, o := cl.broker, clusterOperator{newLocalOperator(cl.broker), cl}

	describeQueue.handle(cl, func(from caller, name string) (operator.QueueInfo, error) {
		return o.localOperator.Describe(from, name)
	})
	listQueues.handle(cl, o.listHere)
	browseQueue.handle(cl, o.browseHere)
	deleteQueue.handle(cl, o.deleteHere)
	fenceQueue.handle(cl, o.fenceHere)
	removeSelected.handle(cl, o.removeHere)
	removeLetters.handle(cl, o.removeLettersHere)
	countDisplaced.handle(cl, o.displacedHere)
	pauseQueue.handle(cl, o.setPausedHere)
	findOldest.handle(cl, func(_ caller, names []string) (instants, error) { return o.localOperator.Oldest(names), nil })
	declareRule.handle(cl, o.declareHere)
	changeDefinition.handle(cl, cl.defineHere)
	cl.handleLists(o.localOperator)
	kickClient.handle(cl, func(from caller, id uint64) (bool, error) { return o.localOperator.Kick(from, id) })
	askObserver.handle(cl, func(_ caller, question []byte) ([]byte, error) { return b.reports.AskObserver(question) })
	listTopics.handle(cl, func(_ caller, filter string) ([]string, error) { return b.routing.RecentTopics(filter), nil })
	reportStats.handle(cl, cl.statsHere)
	syncAll.handle(cl, cl.syncHere)

	commitMove.handle(cl, cl.commitHere)
	awaitInterest.handle(cl, cl.awaitInterestHere)
	hearTopics.handle(cl, cl.hearTopicsHere)
	holdHistory.handle(cl, cl.holdHistoryHere)
	markHistory.handle(cl, cl.markHistoryHere)
	releaseHistory.handle(cl, cl.releaseHistoryHere)
	makeQueue.handle(cl, cl.makeQueueHere)
	replayPage.handle(cl, cl.replayPageHere)
	firstPages.handle(cl, cl.firstPagesHere)
	countConnections.handle(cl, cl.connectionsHere)
	releaseClaim.handle(cl, func(from caller, name string) (nothing, error) { return nothing{}, b.release(name, from.partition) })
	unbindQueue.handle(cl, func(from caller, name string) (nothing, error) { return nothing{}, singleNode{b}.unbind(from, name) })

	attachProxy.handle(cl, cl.attachProxyHere)
	pullProxy.handle(cl, cl.pullProxyHere)
	tuneProxy.handle(cl, cl.tuneProxyHere)
	subscribeQueue.handle(cl, cl.subscribeHere)
	subscribeSince.handle(cl, cl.subscribeSinceHere)
	unsubscribeQueue.handle(cl, cl.unsubscribeHere)
	putInTable.handle(cl, cl.putHere)

	beginPause.handle(cl, cl.pauseHere)
	freezeStore.handle(cl, cl.freezeHere)
	endPause.handle(cl, cl.resumeHere)
}

func (p procedure[A, R]) handle(cl *cluster, run func(caller, A) (R, error)) {
	rpc.Handle(&cl.procedures, rpc.Procedure[A, R](p), run)
}

// over runs p at the other end of one connection.
func (p procedure[A, R]) over(conn *peerConn, a A) (R, error) {
	return rpc.Procedure[A, R](p).Call(conn.Conn, a)
}

// ask runs p in a partition, which may be the broker's own, and waits out a failover first.
func (p procedure[A, R]) ask(ctx context.Context, cl *cluster, partition int, a A) (result R, err error) {
	if partition == cl.partition {
		return rpc.Run(&cl.procedures, rpc.Procedure[A, R](p), caller{ctx, partition, nil}, a)
	}
	conn, err := cl.reach(ctx, partition)
	if err != nil {
		return result, err
	}
	return p.over(conn, a)
}

// askWithRetry is ask for what does no harm if it happens twice. It asks again if the partition is lost meanwhile.
func (p procedure[A, R]) askWithRetry(ctx context.Context, cl *cluster, partition int, a A) (result R, err error) {
	if partition != cl.partition {
		if conn := cl.current(partition); conn != nil {
			if result, err = p.over(conn, a); err == nil || !conn.Ended() {
				return result, err
			}
		}
	}
	return p.ask(ctx, cl, partition, a)
}

// askAll is askWithRetry in some partitions at once. Each that fails has a zero result, and a part in the error.
func (p procedure[A, R]) askAll(ctx context.Context, cl *cluster, partitions partset.Set, a A) ([]R, error) {
	return inEach(cl, partitions, func(partition int) (R, error) { return p.askWithRetry(ctx, cl, partition, a) })
}

// poll is askAll, but waits for no failover.
func (p procedure[A, R]) poll(cl *cluster, partitions partset.Set, a A) ([]R, error) {
	return inEach(cl, partitions, func(partition int) (result R, err error) {
		if partition == cl.partition {
			return p.ask(context.Background(), cl, partition, a)
		}
		if conn := cl.current(partition); conn != nil {
			return p.over(conn, a)
		}
		return result, unreachableError(partition)
	})
}

func inEach[R any](cl *cluster, partitions partset.Set, do func(partition int) (R, error)) ([]R, error) {
	results, errs := make([]R, cl.partitions), make([]error, cl.partitions)
	var asking sync.WaitGroup
	for partition := range (partitions &^ partset.Only(cl.partition)).All {
		asking.Go(func() { results[partition], errs[partition] = do(partition) })
	}
	if partitions.Has(cl.partition) {
		results[cl.partition], errs[cl.partition] = do(cl.partition)
	}
	asking.Wait()
	return results, errors.Join(errs...)
}

// overlappingSteps bounds the goroutines of one call of overlap.
const overlappingSteps = 1024

func (*cluster) overlap(n int, step func(index int)) {
	var steps sync.WaitGroup
	var next atomic.Int64
	for range min(n, overlappingSteps) {
		steps.Go(func() {
			for index := int(next.Add(1)) - 1; index < n; index = int(next.Add(1)) - 1 {
				step(index)
			}
		})
	}
	steps.Wait()
}
