package core_test

import (
	"fmt"
	"strconv"
	"testing"

	"bridge/core"
)

// BenchmarkScan has a consumer pass over a whole backlog to its last message, because of
// its selector or because another consumer has the group. The longer backlog is mostly on disk.
func BenchmarkScan(b *testing.B) {
	for _, selector := range []string{"wanted = 'yes'", ""} {
		for _, depth := range []int{50_000, 500_000} {
			b.Run(fmt.Sprintf("selector=%t/%d", selector != "", depth), func(b *testing.B) {
				l := newLoop(b, 1)
				l.sink.n = 1
				job := func(group, wanted string) *core.Message {
					m := core.NewMessage(jobs, l.body)
					m.Guarantee, m.Group, m.Headers = core.AtLeastOnce, group, []core.Header{{Name: "wanted", Value: wanted}}
					return m
				}
				for range depth / batchMessages {
					l.send(func() *core.Message { return job("busy", "no") })
				}
				for n := range 2 { // At most one of them shares the busy group's slot.
					l.must(l.Publish(b.Context(), core.ClientInfo{}, job("free"+strconv.Itoa(n), "yes")))
				}
				take := func(selector string) *core.Consumer {
					k, err := l.consumer.Consume(jobs.Name, core.ConsumerOptions{Encoder: l.sink, AckAll: true, Prefetch: 1, Selector: selector})
					l.must(err)
					<-l.sink.batch
					return k
				}
				take("")
				for b.Loop() {
					take(selector).Close()
				}
			})
		}
	}
}
