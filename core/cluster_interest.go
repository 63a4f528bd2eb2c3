package core

import (
	"slices"

	"bridge/core/internal/interest"
	"bridge/core/internal/subscription"
	"bridge/internal/binenc"
)

// Each partition tells the others which filters it has subscriptions to, and a
// topic's message goes only to those that match. What a partition said last
// holds through its failover, so its backlogs miss nothing meanwhile.

// tellInterest is told of each change in this partition, under the lock of Broker.topics.
func (cl *cluster) tellInterest(filter string, now subscription.Interest) {
	for _, conn := range cl.introduced {
		conn.Send(frameInterest, 0, func(w *binenc.Writer) { interest.Write(w, filter, now) })
	}
}

// introduce sends a hello that ends in all of the partition's filters, and each change from then on.
func (cl *cluster) introduce(conn *peerConn, begin func(*binenc.Writer)) {
	x := &cl.broker.topics
	x.Lock()
	defer x.Unlock()
	cl.introduced = append(cl.introduced, conn)
	conn.Send(frameHello, 0, func(w *binenc.Writer) {
		begin(w)
		x.InterestsLocked(func(filter string, i subscription.Interest) { interest.Write(w, filter, i) })
	})
}

func (cl *cluster) dismiss(conn *peerConn) {
	x := &cl.broker.topics
	x.Lock()
	defer x.Unlock()
	cl.introduced = slices.DeleteFunc(cl.introduced, func(other *peerConn) bool { return other == conn })
}

// learn takes in what the peer says of its filters. If that is whole, it has no others.
func (conn *peerConn) learn(r *binenc.Reader, whole bool) {
	conn.cluster.interests.Learn(conn.peer.number, r, whole, conn.broker.topics.Outdate)
}

func (cl *cluster) Holds(dest *destination) bool {
	return cl.interests.In(dest.Address.Name) == dest.Cluster.Others
}
