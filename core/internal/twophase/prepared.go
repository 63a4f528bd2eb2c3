package twophase

import "slices"

// A Reservation holds all that one transaction needs in a partition, so that it cannot be refused any more.
type Reservation interface {
	// Index returns its transaction's place in the run.
	Index() int
}

// Prepared is a participant's reservations for the runs of one coordinator. Each reservation
// that Keep takes is returned by exactly one later call, whose caller commits or releases it.
// The zero value is empty.
type Prepared[R Reservation] struct {
	runs map[uint64]preparedRun[R]
}

type preparedRun[R Reservation] struct {
	byOutbox     bool
	reservations []R // in order
}

// Keep holds a run's reservations until they are decided.
func (p *Prepared[R]) Keep(run uint64, byOutbox bool, reservations []R) {
	if p.runs == nil {
		p.runs = make(map[uint64]preparedRun[R])
	}
	p.put(run, preparedRun[R]{byOutbox, reservations})
}

func (p *Prepared[R]) put(id uint64, run preparedRun[R]) {
	if len(run.reservations) == 0 {
		delete(p.runs, id)
	} else {
		p.runs[id] = run
	}
}

// Empty reports whether no reservation awaits a decision.
func (p *Prepared[R]) Empty() bool { return len(p.runs) == 0 }

// Conclude returns the reservations to commit now, and those that are given up.
// If outbox records decide the run, the accepted ones stay until Decided is called for each.
func (p *Prepared[R]) Conclude(id uint64, accepted int) (commit, release []R) {
	run := p.runs[id]
	at := slices.IndexFunc(run.reservations, func(r R) bool { return r.Index() >= accepted })
	if at >= 0 {
		release = run.reservations[at:]
		run.reservations = run.reservations[:at]
	}
	if !run.byOutbox {
		commit = run.reservations
		run.reservations = nil
	}
	p.put(id, run)
	return commit, release
}

// Decided returns the reservation that an outbox record names. The record may come before
// the conclusion or after it. There is none if the participant has restarted since its vote.
func (p *Prepared[R]) Decided(id uint64, index int) (r R, found bool) {
	run := p.runs[id]
	if len(run.reservations) == 0 || run.reservations[0].Index() != index {
		return r, false
	}
	r = run.reservations[0]
	run.reservations = run.reservations[1:]
	p.put(id, run)
	return r, true
}

// Disconnected returns what only a conclusion could have decided. None will come now.
func (p *Prepared[R]) Disconnected() (release []R) {
	for id, run := range p.runs {
		if !run.byOutbox {
			release = append(release, run.reservations...)
			delete(p.runs, id)
		}
	}
	return release
}

// Flushed returns all that is left. Call it once a new connection has brought the coordinator's whole outbox.
func (p *Prepared[R]) Flushed() (release []R) {
	for _, run := range p.runs {
		release = append(release, run.reservations...)
	}
	clear(p.runs)
	return release
}
