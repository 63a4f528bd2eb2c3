package core

import (
	"cmp"

	"bridge/core/internal/listing"
	"bridge/core/operator"
)

// Each partition searches and ranks its own queues and clients, so that only a page of each is sent.

const (
	findQueues      procedure[operator.QueueQuery, operator.Page[operator.QueueInfo]]     = "find queues"
	summarizeQueues procedure[operator.SummaryQuery, operator.QueueSummary]               = "summarize"
	findClients     procedure[operator.ClientQuery, operator.Page[operator.ClientStatus]] = "find clients"
)

func (cl *cluster) handleLists(o localOperator) {
	findQueues.handle(cl, func(_ caller, query operator.QueueQuery) (operator.Page[operator.QueueInfo], error) {
		return o.FindQueues(query)
	})
	summarizeQueues.handle(cl, func(_ caller, query operator.SummaryQuery) (operator.QueueSummary, error) { return o.Summarize(query) })
	findClients.handle(cl, func(_ caller, query operator.ClientQuery) (operator.Page[operator.ClientStatus], error) {
		return o.FindClients(query), nil
	})
}

func (o clusterOperator) FindQueues(query operator.QueueQuery) (operator.Page[operator.QueueInfo], error) {
	each, err := findQueues.poll(o.cluster, o.cluster.everyPartition(), query)
	return listing.Merge(each, query.Limit, func(a, b operator.QueueInfo) int { return cmp.Compare(a.Name, b.Name) }), err
}

func (o clusterOperator) Summarize(query operator.SummaryQuery) (operator.QueueSummary, error) {
	each, err := summarizeQueues.poll(o.cluster, o.cluster.everyPartition(), query)
	return operator.MergeSummaries(each, query), err
}

func (o clusterOperator) FindClients(query operator.ClientQuery) operator.Page[operator.ClientStatus] {
	each, _ := findClients.poll(o.cluster, o.cluster.everyPartition(), query) // one that is away has none
	return listing.Merge(each, query.Limit, func(a, b operator.ClientStatus) int { return cmp.Compare(a.ID, b.ID) })
}

func (o clusterOperator) Clients() []operator.ClientStatus { return o.FindClients(everyClient).Items }
