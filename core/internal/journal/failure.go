package journal

import "sync/atomic"

// A Failure is the first failed commit of some journals. None of them commits after it,
// because a later batch of one may hold half of a move whose other half the other has lost.
type Failure struct {
	err    atomic.Pointer[error]
	done   chan struct{}
	report func(error)
}

// NewFailure returns a Failure that calls report when it happens.
func NewFailure(report func(error)) *Failure {
	return &Failure{done: make(chan struct{}), report: report}
}

// Done returns a channel that is closed when a commit has failed.
func (f *Failure) Done() <-chan struct{} { return f.done }

// Err returns why a commit failed, or nil.
func (f *Failure) Err() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *Failure) set(err error) {
	if f.err.CompareAndSwap(nil, &err) {
		f.report(err)
		close(f.done)
	}
}
