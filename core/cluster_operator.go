package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"bridge/core/internal/fault"
	"bridge/core/internal/history"
	"bridge/core/internal/partset"
	"bridge/core/internal/record"
	"bridge/core/operator"
	"bridge/internal/binenc"
)

// A clusterOperator takes each request to the localOperator of the partitions that it concerns.
type clusterOperator struct {
	localOperator
	cluster *cluster
}

func (o clusterOperator) Describe(ctx context.Context, name string) (operator.QueueInfo, error) {
	return describeQueue.askWithRetry(ctx, o.cluster, o.cluster.home(name), name)
}

func (o clusterOperator) List(prefix string) (iter.Seq[operator.QueueInfo], error) {
	here, _ := o.localOperator.List(prefix) // it cannot fail
	elsewhere, err := listQueues.poll(o.cluster, o.cluster.others(), prefix)
	return func(yield func(operator.QueueInfo) bool) {
		for info := range here {
			if !yield(info) {
				return
			}
		}
		slices.Values(slices.Concat(elsewhere...))(yield)
	}, err
}

func (o clusterOperator) listHere(_ caller, prefix string) ([]operator.QueueInfo, error) {
	infos, err := o.localOperator.List(prefix)
	return slices.Collect(infos), err
}

func (o clusterOperator) Browse(ctx context.Context, name string, after uint64) iter.Seq2[*Message, error] {
	return messagesOf(o.Inspect(ctx, name, after))
}

func (o clusterOperator) Inspect(ctx context.Context, name string, after uint64) iter.Seq2[operator.QueuedMessage, error] {
	home := o.cluster.home(name)
	if home == o.cluster.partition {
		return o.localOperator.Inspect(ctx, name, after)
	}
	return func(yield func(operator.QueuedMessage, error) bool) {
		for p := (page{After: after, More: true}); p.More; {
			var err error
			if p, err = browseQueue.askWithRetry(ctx, o.cluster, home, pageRequest{name, p.After, p.Last}); err != nil {
				yield(operator.QueuedMessage{}, err)
				return
			}
			if p.Damage != "" && !yield(operator.QueuedMessage{}, errors.New(p.Damage)) {
				return
			}
			for i, m := range p.messages() {
				if !yield(operator.QueuedMessage{Message: m, Expires: p.Expires[i], Attempts: p.Attempts[i]}, nil) {
					return
				}
			}
		}
	}
}

type pageRequest struct {
	Queue       string
	After, Last uint64 // the first request leaves Last to the answer
}

// A page is some messages for another partition.
type page struct {
	Messages    []byte
	Expires     []Instant // of each message in a queue's page
	Attempts    []int     // likewise
	Damage      string
	After, Last uint64
	More        bool
}

func (p page) messages() (all []*Message) {
	for r := binenc.NewReader(p.Messages); r.More(); {
		if m := readPublished(r); r.Err() == nil {
			all = append(all, m)
		}
	}
	return all
}

func (o clusterOperator) browseHere(_ caller, request pageRequest) (page, error) {
	b := o.broker
	q, err := b.existing(request.Queue)
	if err != nil {
		return page{}, err
	}
	p := page{Last: cmp.Or(request.Last, b.ids.Last())}
	var w binenc.Writer
	for m, err := range q.inspect(request.After) {
		if err != nil {
			p.Damage = err.Error()
			continue
		}
		p.More = len(w.B) >= history.PageBytes
		if p.More || m.ID > p.Last {
			break
		}
		writePublished(&w, m.Message)
		p.Expires, p.Attempts = append(p.Expires, m.Expires), append(p.Attempts, m.Attempts)
		p.After = m.ID
	}
	p.Messages = w.B
	return p, nil
}

func (o clusterOperator) Oldest(names []string) map[string]Instant {
	each, _ := findOldest.poll(o.cluster, o.cluster.everyPartition(), names) // each knows only its own
	times := make(map[string]Instant)
	for _, some := range each {
		maps.Copy(times, some)
	}
	return times
}

type pauseRequest struct {
	Queue  string
	Paused bool
}

func (o clusterOperator) SetPaused(ctx context.Context, name string, paused bool) error {
	_, err := pauseQueue.askWithRetry(ctx, o.cluster, o.cluster.home(name), pauseRequest{name, paused})
	return err
}

func (o clusterOperator) setPausedHere(from caller, request pauseRequest) (nothing, error) {
	return nothing{}, o.localOperator.SetPaused(from, request.Queue, request.Paused)
}

type deletion struct {
	Queue string
	Most  int64
}

func (o clusterOperator) Delete(ctx context.Context, name string) error {
	_, err := o.DeleteAtMost(ctx, name, math.MaxInt64)
	return err
}

func (o clusterOperator) DeleteAtMost(ctx context.Context, name string, most int64) (int64, error) {
	return deleteQueue.ask(ctx, o.cluster, o.cluster.home(name), deletion{name, most})
}

func (o clusterOperator) deleteHere(from caller, d deletion) (int64, error) {
	_, declared := o.broker.Declared(QueueAddress(d.Queue))
	held, err := o.localOperator.DeleteAtMost(from, d.Queue, d.Most)
	if err == nil && declared {
		err = o.cluster.drainAll(from) // the others learn that its rule has ended
	}
	return held, err
}

// A declaration has its rule as JSON, because gob would not tell a key that is none from one that is unset.
type declaration struct {
	On   Address
	Rule []byte
}

func (o clusterOperator) Declare(ctx context.Context, on Address, r Rule) error {
	r.Match = on.Name
	if err := r.Check(on); err != nil { // only a rule that passes has a JSON form
		return err
	}
	_, err := declareRule.askWithRetry(ctx, o.cluster, partset.RuleHome(on, o.cluster.partitions), declaration{on, record.New("", r).Value})
	return err
}

func (o clusterOperator) declareHere(from caller, d declaration) (nothing, error) {
	r, err := record.ParseRule(d.Rule)
	if err != nil {
		return nothing{}, err
	}
	if err := o.localOperator.Declare(from, d.On, r); err != nil {
		return nothing{}, err
	}
	return o.cluster.syncHere(from, nothing{})
}

func (o clusterOperator) Displaced(ctx context.Context, on Address, r Rule) (int64, error) {
	r.Match = on.Name
	if err := r.Check(on); err != nil {
		return 0, err
	}
	partitions := o.cluster.everyPartition()
	if on.Queue {
		partitions = partset.Only(o.cluster.home(on.Name))
	}
	counts, err := countDisplaced.askAll(ctx, o.cluster, partitions, declaration{on, record.New("", r).Value})
	return sumOf(counts), err
}

func (o clusterOperator) displacedHere(from caller, d declaration) (int64, error) {
	r, err := record.ParseRule(d.Rule)
	if err != nil {
		return 0, err
	}
	return o.localOperator.Displaced(from, d.On, r)
}

func sumOf(counts []int64) (sum int64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

type purgeRequest struct {
	Queue, User, Selector string
	Scope                 operator.Scope
}

type purgeResult struct {
	Purged, Unacked int64
	Unreached       string // why some partition may not know of it yet
}

// pack keeps the counts, which an error would not carry to another partition.
func (r purgeResult) pack(err error) (purgeResult, error) {
	if errors.Is(err, ErrUnavailable) {
		r.Unreached, err = err.Error(), nil
	}
	return r, err
}

func (r purgeResult) unpack(err error) (purged, unacked int64, _ error) {
	if err == nil && r.Unreached != "" {
		err = fault.Worded(ErrUnavailable, r.Unreached)
	}
	return r.Purged, r.Unacked, err
}

func (o clusterOperator) Fence(ctx context.Context, name, user string) (purged, unacked int64, err error) {
	r, err := fenceQueue.ask(ctx, o.cluster, o.cluster.home(name), purgeRequest{Queue: name, User: user})
	return r.unpack(err)
}

func (o clusterOperator) fenceHere(from caller, request purgeRequest) (r purgeResult, err error) {
	r.Purged, r.Unacked, err = o.localOperator.Fence(from, request.Queue, request.User)
	return o.endPurge(from, r, err)
}

func (o clusterOperator) Remove(ctx context.Context, name, user, selector string, scope operator.Scope) (purged, unacked int64, err error) {
	r, err := removeSelected.ask(ctx, o.cluster, o.cluster.home(name), purgeRequest{name, user, selector, scope})
	return r.unpack(err)
}

func (o clusterOperator) removeHere(from caller, request purgeRequest) (r purgeResult, err error) {
	r.Purged, r.Unacked, err = o.localOperator.Remove(from, request.Queue, request.User, request.Selector, request.Scope)
	return o.endPurge(from, r, err)
}

// endPurge waits until each partition has a connection again. Until then one that was
// cut off may serve its remote queues, though their proxies are gone.
func (o clusterOperator) endPurge(ctx context.Context, r purgeResult, err error) (purgeResult, error) {
	if err != nil && !errors.Is(err, ErrUnavailable) {
		return r, err
	}
	if _, unreached := awaitInterest.askAll(ctx, o.cluster, o.cluster.everyPartition(), false); unreached != nil {
		err = cmp.Or(err, fmt.Errorf("a consumer may still get what waited for it: %w", unreached))
	}
	return r.pack(err)
}

type lettersRequest struct {
	Origin Address
	Scope  operator.Scope
}

func (o clusterOperator) RemoveLetters(ctx context.Context, origin Address, scope operator.Scope) (total int64, err error) {
	cl := o.cluster
	_, err = syncAll.askWithRetry(ctx, cl, cl.home(origin.Name), nothing{}) // some may be on their way
	switch {
	case err != nil:
	case scope.Limit == operator.Unbounded().Limit:
		var counts []int64
		counts, err = removeLetters.askAll(ctx, cl, cl.everyPartition(), lettersRequest{origin, scope})
		total = sumOf(counts)
	default: // in turn and only once each, since they share the limit
		for partition := 0; partition < cl.partitions && err == nil; partition++ {
			var n int64
			n, err = removeLetters.ask(ctx, cl, partition, lettersRequest{origin, scope.After(total)})
			total += n
		}
	}
	if err != nil {
		err = fmt.Errorf("its dead letters may be left: %w", err)
	}
	return total, err
}

func (o clusterOperator) removeLettersHere(from caller, request lettersRequest) (int64, error) {
	return o.localOperator.RemoveLetters(from, request.Origin, request.Scope)
}

func (o clusterOperator) Topics(filter string) []string {
	recent, _ := listTopics.poll(o.cluster, o.cluster.others(), filter) // a partition that is away has published nothing lately
	topics := append(slices.Concat(recent...), o.localOperator.Topics(filter)...)
	slices.Sort(topics)
	return slices.Compact(topics)
}

func (o clusterOperator) Kick(ctx context.Context, id uint64) (bool, error) {
	return kickClient.ask(ctx, o.cluster, int(id%uint64(o.cluster.partitions)), id)
}

func (o clusterOperator) AskObservers(question []byte) ([][]byte, error) {
	return askObserver.poll(o.cluster, o.cluster.everyPartition(), question)
}

func (o clusterOperator) StoreUser(ctx context.Context, name string, record []byte) error {
	cl := o.cluster
	if cl.partition != primary {
		return fmt.Errorf("%w: only partition %d stores users", ErrInvalid, primary)
	}
	// Asked first, so that a request which fails for want of a partition has changed nothing.
	if _, err := awaitInterest.askAll(ctx, cl, cl.everyPartition(), false); err != nil {
		return err
	}
	if err := o.localOperator.StoreUser(ctx, name, record); err != nil {
		return err
	}
	return cl.drainAll(ctx)
}

func (o clusterOperator) Stats() operator.Stats {
	sum := o.localOperator.Stats()
	o.cluster.totals.addTo(&sum, o.broker)
	return sum
}

func (o clusterOperator) SyncAll(ctx context.Context) error {
	_, err := syncAll.askAll(ctx, o.cluster, o.cluster.everyPartition(), nothing{})
	return err
}
