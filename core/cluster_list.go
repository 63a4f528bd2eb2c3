package core

import (
	"cmp"

	"bridge/core/internal/listing"
)

// Each partition searches and ranks its own queues and clients, so that only a page of each is sent.

const (
	findQueues      procedure[QueueQuery, Page[QueueInfo]]     = "find queues"
	summarizeQueues procedure[SummaryQuery, QueueSummary]      = "summarize"
	findClients     procedure[ClientQuery, Page[ClientStatus]] = "find clients"
)

func (cl *cluster) handleLists(o localOperator) {
	findQueues.handle(cl, func(_ caller, query QueueQuery) (Page[QueueInfo], error) { return o.FindQueues(query) })
	summarizeQueues.handle(cl, func(_ caller, query SummaryQuery) (QueueSummary, error) { return o.Summarize(query) })
	findClients.handle(cl, func(_ caller, query ClientQuery) (Page[ClientStatus], error) { return o.FindClients(query), nil })
}

func (o clusterOperator) FindQueues(query QueueQuery) (Page[QueueInfo], error) {
	each, err := findQueues.poll(o.cluster, o.cluster.everyPartition(), query)
	return listing.Merge(each, query.Limit, func(a, b QueueInfo) int { return cmp.Compare(a.Name, b.Name) }), err
}

func (o clusterOperator) Summarize(query SummaryQuery) (QueueSummary, error) {
	each, err := summarizeQueues.poll(o.cluster, o.cluster.everyPartition(), query)
	sum := QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [queueGroups][]Page[QueueInfo]
	for _, s := range each {
		sum.add(s.Ready, s.Delayed, s.Unacked, s.Held, s.Bytes)
		for prefix, n := range s.Unconsumed {
			sum.Unconsumed[prefix] += n
		}
		for g, page := range s.Groups {
			groups[g] = append(groups[g], page)
		}
	}
	for g, pages := range groups {
		sum.Groups[g] = listing.Merge(pages, query.Deepest[g], func(a, b QueueInfo) int {
			return cmp.Or(cmp.Compare(b.Depth(), a.Depth()), cmp.Compare(a.Name, b.Name))
		})
	}
	return sum, err
}

func (o clusterOperator) FindClients(query ClientQuery) Page[ClientStatus] {
	each, _ := findClients.poll(o.cluster, o.cluster.everyPartition(), query) // one that is away has none
	return listing.Merge(each, query.Limit, func(a, b ClientStatus) int { return cmp.Compare(a.ID, b.ID) })
}

func (o clusterOperator) Clients() []ClientStatus { return o.FindClients(everyClient).Items }
