package core_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/core"
	"bridge/deadstore"
	"bridge/purge"
)

// A commotion does to one queue, all at once, everything that moves a message
// without ending it. Each must therefore be in exactly one place at any moment.
type commotion struct {
	*rig
	publishers []*peer
}

const (
	commotionPublishers = 3
	commotionMessages   = 200 // of each
)

var done = core.QueueAddress("done")

func commotionSettings(memory int64) core.Settings {
	return core.Settings{
		Limits: limits(func(l *core.Limits) { l.Memory = memory }),
		Queues: []core.Rule{{
			Match: "jobs", TTL: new(20 * time.Millisecond), MaxMessages: new(int64(100)), WhenFull: new(core.DropOldest),
			MaxDeliveries: new(int64(2)), Retry: &core.Retry{Delay: time.Millisecond},
		}},
	}
}

func (c *commotion) run(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var publishing, meddling sync.WaitGroup
	for n := range commotionPublishers {
		p := c.connect("")
		c.publishers = append(c.publishers, p)
		publishing.Go(func() { c.publishFrom(p, n) })
		meddling.Go(func() { c.consume(ctx) })
	}
	meddling.Go(func() { c.operate(ctx) })
	publishing.Wait()
	cancel()
	meddling.Wait()
	pass(time.Second)
}

func dawdle() { time.Sleep(time.Duration(rand.N(3)) * time.Millisecond) }

func (c *commotion) publishFrom(p *peer, n int) {
	for i := range commotionMessages {
		p.send(persistent(jobs, fmt.Sprint(n, "/", i)))
		if i%8 == 0 {
			dawdle()
		}
	}
}

// consume connects again and again, and does anything with a delivery but only ack it.
func (c *commotion) consume(ctx context.Context) {
	for ctx.Err() == nil {
		p := &peer{rig: c.rig}
		var err error
		if p.Client, err = c.Connect(core.ClientInfo{}, io.Discard, nil); err != nil {
			return
		}
		p.encode = func(d *core.Delivery) (*core.Delivery, error) {
			defer p.Flush()
			switch rand.N(6) {
			case 0:
				p.Requeue(d)
			case 1:
				p.Reject(d)
			case 2:
				return nil, errors.New("cannot take it")
			case 3: // it stays unacked
			default:
				tx := core.NewTx(persistent(done, string(d.Message().Body)))
				tx.Ack(d)
				_ = p.commit(tx) // if it fails, the message comes back
			}
			return d, nil
		}
		_, _ = p.Consume("jobs", core.ConsumerOptions{Encoder: p, AckAll: true, Prefetch: 20})
		dawdle()
		p.Close(io.EOF)
	}
}

func (c *commotion) operate(ctx context.Context) {
	for ctx.Err() == nil {
		// These fail before the queues exist, and once the disk has failed.
		_, _ = deadstore.Redrive(ctx, c.Broker, "dead", deadstore.Options{})
		_, _ = purge.Queue(ctx, c.Broker, "jobs", purge.Options{Selector: "colour = 'red'"})
		time.Sleep(5 * time.Millisecond)
	}
}

// check expects each confirmed message once, and no message twice.
func (c *commotion) check(t *testing.T) {
	places := make(map[string][]string)
	for _, queue := range []string{"jobs", "dead", "done"} {
		for _, text := range bodies(c.browse(queue)) {
			places[text] = append(places[text], queue)
		}
	}
	for n, p := range c.publishers {
		confirmed := strings.Count(string(p.wire), "+")
		for i := range commotionMessages {
			if in := places[fmt.Sprint(n, "/", i)]; len(in) > 1 || len(in) == 0 && i < confirmed {
				t.Fatalf("message %d of publisher %d, who has %d confirmed, is in %q", i, n, confirmed, in)
			}
		}
	}
}

func TestEachMessageIsInOnePlaceAfterChaos(t *testing.T) {
	for _, memory := range []int64{0, 16 << 10} {
		t.Run(fmt.Sprint("memory ", memory), func(t *testing.T) {
			scenario(t, commotionSettings(memory), func(t *testing.T, r *rig) {
				c := &commotion{rig: r}
				c.run(t)
				c.check(t)
				r.checkAccounts()
				r.checkNothingLeaks()
			})
		})
	}
}

func TestEachMessageIsInOnePlaceAfterACrashInChaos(t *testing.T) {
	for _, after := range []time.Duration{4 * time.Millisecond, 10 * time.Millisecond, 16 * time.Millisecond} {
		t.Run(after.String(), func(t *testing.T) {
			scenario(t, commotionSettings(16<<10), func(t *testing.T, r *rig) {
				time.AfterFunc(after, func() { r.disk.release(errDisk) })
				c := &commotion{rig: r}
				c.run(t)
				r.crash()
				pass(time.Second)
				c.check(t)
				r.checkNothingLeaks()
			})
		})
	}
}
