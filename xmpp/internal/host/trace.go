package host

import (
	"bridge/core"
	"bridge/internal/xmlstream"
)

// mostHeldElements bounds what a stream keeps for a trace until it knows who the client is.
const mostHeldElements = 64

// A heldElement is the description of one element of a login.
type heldElement struct {
	direction core.Direction
	text      string
}

// claims returns the client as far as it is known before it has a session.
func (st *stream) claims() core.ClientInfo {
	info := core.ClientInfo{Protocol: "xmpp", Identity: core.Identity{Name: st.claimed}, Remote: st.conn.RemoteAddr().String()}
	if st.claimed != "" {
		info.Name = st.claimed + "@" + st.host.Domain.Domain
	}
	return info
}

// traceRead describes an element that the client has sent. It may be nil.
func (st *stream) traceRead(e *xmlstream.Element) {
	switch {
	case e == nil || !st.host.broker.Reporter().Tracing():
	case st.client == nil:
		st.traceLogin(core.FromClient, e.XML())
	case st.client.Traced():
		st.client.Trace(core.FromClient, e.XML().Describe())
	}
}

// traceLogin describes an element from before the session. A stream names its user only
// some way in, so the descriptions are held until a trace turns out to want them.
func (st *stream) traceLogin(d core.Direction, x xmlstream.XML) {
	if st.host.broker.Reporter().Tracing() && len(st.held) < mostHeldElements {
		st.held = append(st.held, heldElement{d, x.Describe()})
		st.releaseHeld(st.claims())
	}
}

func (st *stream) releaseHeld(info core.ClientInfo) {
	if b := st.host.broker; b.Reporter().Traces(info) {
		for _, e := range st.held {
			b.Reporter().Trace(info, e.direction, e.text)
		}
		st.held = nil
	}
}

// reportRefusal announces a failed login.
func (st *stream) reportRefusal(reason error) {
	st.releaseHeld(st.claims())
	st.host.broker.Reporter().LoginRefused(st.claims(), reason)
}
