package report

import (
	"bridge/core/internal/connection"
	"bridge/core/operator"
)

// SetTracer implements operator.Partition.
func (r *Reports) SetTracer(t operator.Tracer) {
	if t == nil {
		r.tracer.Store(nil)
	} else {
		r.tracer.Store(&t)
	}
}

// Tracing reports whether anybody is traced.
func (r *Reporter) Tracing() bool { return r.tracer.Load() != nil }

// Traces reports whether a client is traced. Before its login, info has the names that it claims.
func (r *Reporter) Traces(info connection.Info) bool {
	t := r.tracer.Load()
	return t != nil && !info.Hidden && (*t).Wants(info)
}

// Trace records one packet of a client. The text must hold no password, token or body.
func (r *Reporter) Trace(info connection.Info, d connection.Direction, text string) {
	if t := r.tracer.Load(); t != nil {
		(*t).Record(info, d, text)
	}
}
