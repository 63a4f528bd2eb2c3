package rpc

import (
	"bytes"
	"encoding/gob"
	"fmt"

	"bridge/core/internal/fault"
	"bridge/internal/binenc"
)

// A Procedure is the name of a request that takes an A and gives an R. It is for what is off the
// hot path: both travel as gob, which matches fields by name, so add any and rename none.
type Procedure[A, R any] string

// Call runs the procedure at the other end of c.
func (p Procedure[A, R]) Call(c *Conn, a A) (result R, err error) {
	argument, err := toGob(a)
	if err != nil {
		return result, err
	}
	r, err := c.Call(kindProcedure, func(w *binenc.Writer) {
		w.Text(string(p))
		w.B = append(w.B, argument...)
	}).Await()
	if err != nil {
		return result, err
	}
	return fromGob[R](r.Rest())
}

// IsProcedure reports whether the frame is for a Server.
func (f Frame) IsProcedure() bool { return f.Kind == kindProcedure }

// A Server runs procedures for callers that a C describes. Fill it before it is used.
type Server[C any] struct{ handlers map[string]handler[C] }

type handler[C any] struct {
	direct  any // the function that Handle was given
	encoded func(caller C, argument []byte) ([]byte, error)
}

// Handle makes s answer a procedure with run.
func Handle[C, A, R any](s *Server[C], p Procedure[A, R], run func(C, A) (R, error)) {
	if s.handlers == nil {
		s.handlers = make(map[string]handler[C])
	}
	s.handlers[string(p)] = handler[C]{run, func(caller C, argument []byte) ([]byte, error) {
		a, err := fromGob[A](argument)
		if err != nil {
			return nil, err
		}
		result, err := run(caller, a)
		if err != nil {
			return nil, err
		}
		return toGob(result)
	}}
}

// Run is Procedure.Call for a caller in the server's own partition. Nothing is encoded.
func Run[C, A, R any](s *Server[C], p Procedure[A, R], caller C, a A) (result R, err error) {
	run, ok := s.handlers[string(p)].direct.(func(C, A) (R, error))
	if !ok {
		return result, unknown(string(p))
	}
	return run(caller, a)
}

// Serve answers a frame that IsProcedure.
func (s *Server[C]) Serve(c *Conn, f Frame, caller C) {
	c.Answer(f, func(r *binenc.Reader, w *binenc.Writer) (err error) {
		name := r.Text()
		h, ok := s.handlers[name]
		if !ok {
			return unknown(name)
		}
		w.B, err = h.encoded(caller, r.Rest())
		return err
	})
}

func unknown(name string) error {
	return fmt.Errorf("%w request %.80q: the partition's owner runs a release that lacks it", fault.ErrInvalid, name)
}

func toGob[T any](v T) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

func fromGob[T any](b []byte) (v T, err error) {
	err = gob.NewDecoder(bytes.NewReader(b)).Decode(&v)
	return v, err
}
